# The program behind `RUNNER | {tap} REPORT_PATH`.
#
# Copies unnested TAP from standard input to standard output, and writes its results to REPORT_PATH as JUnit XML.
# A case's class name is the last comment, which is how tape names a test. Its name has no ordinal, and not the file
# prefix that AVA adds only when it runs several files, so an id does not depend on the other tests of the run.

REPORT_PATH=$1 LC_ALL=C exec awk '
function escape_xml(text) {
    gsub(/&/, "\\&amp;", text)
    gsub(/</, "\\&lt;", text)
    gsub(/>/, "\\&gt;", text)
    gsub(/"/, "\\&quot;", text)
    return text
}
function close_case() {
    if (is_failure_open) print "</failure></testcase>" > report_path
    is_failure_open = 0
}
BEGIN {
    report_path = ENVIRON["REPORT_PATH"]
    print "<testsuite>" > report_path
}
{ print }
/^# / {
    class_name = escape_xml(substr($0, 3))
    sub(/^.* › /, "", class_name)
}
/^  / && is_failure_open { print escape_xml($0) > report_path }
/^(not )?ok [0-9]/ {
    close_case()
    name = $0
    sub(/^(not )?ok [0-9]+ *(- )?/, "", name)
    sub(/^.* › /, "", name)
    is_skipped = sub(/(^| )# (SKIP|TODO).*/, "", name)
    printf "<testcase classname=\"%s\" name=\"%s\">", class_name, escape_xml(name) > report_path
    if (is_skipped) print "<skipped/></testcase>" > report_path
    else if (/^ok/) print "</testcase>" > report_path
    else {
        print "<failure>" > report_path
        is_failure_open = 1
    }
}
END {
    close_case()
    print "</testsuite>" > report_path
}
'
