# Usage: quote.sh COUNTRY KILOS ORDER_CENTS
[ -f "zones/$1.sh" ] || { echo "We do not ship to $1." >&2; exit 1; }
free_from=
. "./zones/$1.sh"
if [ -n "$free_from" ] && [ "$3" -ge "$free_from" ]; then echo 0; else echo $((parcel + kilo * $2)); fi
