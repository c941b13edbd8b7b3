marker_files: [Cargo.toml]
source_files: ["*.rs"]
installers:
  # Only `setup` sees the user's registry settings. Vendored sources need none.
  - setup: >-
      mkdir /env/cargo &&
      CARGO_HOME=~/.cargo cargo vendor --respect-source-config /env/vendor > /env/cargo/config.toml
runners:
  # `setup` keeps the compiled dependencies, but not the repository's own crates, which Cargo would compare by mtime.
  # A doctest's name holds its line number, so doctests are left out.
  - &cargo
    name: cargo test with all features
    when: {Cargo.toml: '\[features\]|members'}
    evidence: cargo .*\b(test|nextest)\b.* --all-features
    placeholders: {options: --workspace --all-features}
    setup: >-
      cargo test <options> --tests --no-run &&
      cargo clean $(cargo tree --workspace --all-features --prefix none | awk '/\(\/workspace/ {print "-p" $1}')
    run: >-
      cargo test <options> --tests --no-fail-fast --message-format=json-render-diagnostics --
      -Zunstable-options --format=json --report-time 2>&1 | tee {junit} | grep -v '^{'
  - <<: *cargo
    name: cargo test
    when: {}
    evidence: cargo .*\b(test|nextest)\b
    placeholders: {options: --workspace}
  - <<: *cargo
    name: cargo test of the default members
    when: {Cargo.toml: '\[workspace\]'}
    evidence: ""
    placeholders: {options: ""}
formatters:
  # Cargo gives rustfmt each package's own edition.
  - run: cargo fmt --all
# Any value of RUSTC_BOOTSTRAP permits JSON output. Unlike 1, a crate's name permits no unstable feature in other crates.
env: {CARGO_HOME: /env/cargo, CARGO_TARGET_DIR: /env/target, RUSTC_BOOTSTRAP: libtest}
test_paths: [tests/, tests.rs]
