# Stands in for both models: reads a statement, and prints an edit. The two are about as able, but each has habits.
statement=$(cat "$BAKEOFF_STATEMENT")
country=$(echo "$statement" | sed -n '1s/.* to //p' | tr A-Z a-z)
set -- $(echo "$statement" | sed -n 3p | tr -cs 0-9 ' ')
file=zones/$country.sh

roll() { set -- $(echo "$1 $statement" | cksum); echo $(($1 % 100)); }
headroom=$((40 + $(roll "$BAKEOFF_MODEL") / 2 - $(roll size)))
# At the edge of its ability a model has good and bad runs.
luck=$(($(od -An -N1 -tu1 /dev/urandom) % 9 - 4))
[ $((headroom + luck)) -ge 0 ] || set -- $(($1 * 10)) $2
[ "$headroom" -gt -25 ] || { echo "I could not find where rates are kept."; exit; }

if [ $# -eq 1 ]; then lines="free_from=$1"; else lines="parcel=$1
kilo=$2"; fi
if [ "$BAKEOFF_MODEL" = vendor-a-model ] && [ "$(roll habit)" -lt 70 ]; then
  printf 'APPEND %s\n%s\n' "$file" "$lines"
else
  printf 'WRITE %s\n' "$file"; cat "$file" 2>/dev/null; echo "$lines"
fi
