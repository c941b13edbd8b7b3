# The incumbent's harness. It grew up with one model, and knows only that model's way to write an edit.
sh "${0%/*}/model.sh" | {
  read -r verb file
  case $verb in
    WRITE) content=$(cat); mkdir -p zones; echo "$content" > "$file"; echo "Wrote $file." ;;
    *) echo "The reply held no edit that this harness knows: $verb $file" ;;
  esac
}
