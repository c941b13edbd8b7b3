marker_files: [go.mod, go.work]
source_files: ["*.go"]
installers:
  # The default C compiler is fixed when Go is built, and conda's need not be installed.
  - setup: command -v cc
    env: {CC: cc, CXX: c++}
  - name: no cgo
    setup: test -z "$(command -v cc)"
    env: {CGO_ENABLED: "0"}
# `go list -export` fills the build cache, which is keyed by content. A later Go's vet rejects an old commit's tests.
runners:
  - name: go test in each module
    evidence: &evidence go test|gotestsum
    when_paths: ["*/**/go.mod", "!**/testdata/**"]
    setup: >-
      find . -name go.mod ! -path '*/testdata/*' | xargs dirname
      | xargs -I% sh -c 'go mod download -C % && go list -C % -e -export -test ./...'
    run: >-
      set -- {tests}; [ $# -gt 0 ] || { packages=./...; set -- $(find . -name go.mod ! -path '*/testdata/*'); };
      dirname "$@" | sort -u | xargs -I% go test -C % -json -count=1 -vet=off $packages > {junit}
  - name: go test
    evidence: *evidence
    setup: (test -d vendor || go mod download) && go list -e -export -test ./...
    run: >-
      packages=$(for file in {tests}; do dirname "./$file"; done);
      go test -json -count=1 -vet=off ${packages:-./...} > {junit}
formatters:
  - run: gofmt -w {files}
env: {GOPATH: /env/go, GOCACHE: /env/go-build, GOFLAGS: -modcacherw}
settings:
  dependency_files: [/go.work]
  dependency_paths: [go.work.sum]
test_paths: ["*_test.go", testdata/]
test_files: ["*_test.go", "!**/testdata/**"]
