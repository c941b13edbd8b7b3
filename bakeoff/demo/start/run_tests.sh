# Usage: run_tests.sh REPORT [TEST_FILE...]. A test passes when its last command does.
quote() { (. ./quote.sh); }
report=$1; shift
[ $# -gt 0 ] || set -- tests/test_*.sh
{
  echo '<testsuite>'
  for file; do
    if . "./$file" >&2; then result=; else result='<failure/>'; fi
    echo "<testcase classname='tests' name='${file##*/}'>$result</testcase>"
  done
  echo '</testsuite>'
} > "$report"
