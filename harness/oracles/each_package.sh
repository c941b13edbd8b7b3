# The program behind `{each_package} REPORT_DIRECTORY PATTERNS COMMAND [TEST_FILE...]`.
#
# Runs the shell line COMMAND in each JavaScript package that matches one of the space-separated glob PATTERNS and has
# a test script. COMMAND gets the package's own TEST_FILEs in "$@", and writes JUnit XML to $JUNIT. If there are
# TEST_FILEs, a package with none of them is skipped. Several invocations may share REPORT_DIRECTORY.

report_directory=$1
patterns=$2
command_line=$3
shift 3
root_directory=$PWD
exit_code=0

has_test_script() {
    grep -qsE '"test(:[^"]*)?" *: *"' "$1/package.json"
}

# Set `owner` to the innermost directory above the file $1 that has a test script, or else to ".".
find_owner() {
    owner=./$1
    while owner=${owner%/*} && [ "$owner" != . ] && ! has_test_script "$owner"; do :; done
    owner=${owner#./}
}

# Prefix the class name of each case that has no absolute path, so that ids are unique across packages.
qualify_report() {
    prefix=$(printf %s/ "$package" | tr '&<"|\\' _)
    LC_ALL=C sed "/<testcase[^>]* file=\"\\//!s|\\(<testcase[^<]* classname=\"\\)|\\1$prefix|g" "$1" > "$1.tmp"
    mv "$1.tmp" "$1"
}

run_package() {
    selected_count=$#
    for path; do
        shift
        find_owner "$path"
        if [ "$owner" = "$package" ]; then
            path=${path#"$package"/}
            case $path in -*) path=./$path ;; esac
            set -- "$@" "$path"
        fi
    done
    [ "$selected_count" = 0 ] || [ $# != 0 ] || return 0

    echo "Testing $package"
    mkdir -p "$report_directory/$package"
    report=$report_directory/$package/report.xml
    (
        cd "./$package" || exit
        export JUNIT="$report" PATH="$PWD/node_modules/.bin:$root_directory/node_modules/.bin:$PATH"
        exec sh -c "$command_line" sh "$@"
    )
    package_exit_code=$?
    # The highest code is kept, because one above 128 means that a process was killed.
    [ "$package_exit_code" -le "$exit_code" ] || exit_code=$package_exit_code

    if [ ! -s "$report" ] && [ "$selected_count" = 0 ]; then
        # Otherwise the other packages' reports would make the suite look complete.
        echo '<testcase classname="" name="package"><error message="The runner wrote no report."/></testcase>' > "$report"
    fi
    [ ! -s "$report" ] || [ "$package" = . ] || qualify_report "$report"
}

for package in $patterns; do
    if has_test_script "$package"; then
        run_package "$@"
    fi
done
exit "$exit_code"
