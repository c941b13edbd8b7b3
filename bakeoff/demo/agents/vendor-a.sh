# The vendor's harness. It knows both of its model's ways to write an edit.
sh "${0%/*}/model.sh" | {
  read -r verb file
  case $verb in
    WRITE) content=$(cat); mkdir -p zones; echo "$content" > "$file"; echo "Wrote $file." ;;
    APPEND) mkdir -p zones; cat >> "$file"; echo "Added to $file." ;;
    *) echo "The model gave up: $verb $file" ;;
  esac
}
