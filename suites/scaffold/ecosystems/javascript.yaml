# The plugin selects the installers by the package manager's name, and adapts the runners to each tested package.
marker_files: [package.json]
source_files: ["*.js", "*.jsx", "*.mjs", "*.cjs", "*.ts", "*.tsx", "*.mts"]
plugin: suites.scaffold.plugins.javascript:JavaScriptPlugin
# pnpm and Yarn are installed in /env, because `build` and agents need them offline. Node.js has no Corepack.
installers:
  - name: pnpm
    setup: |
      npm install -g --prefix /env pnpm@<version> && PATH=/env/bin:$PATH pnpm install --frozen-lockfile
      npm install -g --prefix /env pnpm@<version> && PATH=/env/bin:$PATH pnpm install --no-frozen-lockfile --ignore-scripts --config.engine-strict=false
      env -u npm_config_before npm install -g --prefix /env pnpm@<major> && PATH=/env/bin:$PATH pnpm install --no-frozen-lockfile
    # By default, `pnpm run` reinstalls after a checkout, and downloads the version of pnpm that the lock file has.
    env: {pnpm_config_verify_deps_before_run: "false", pnpm_config_pm_on_fail: ignore}
  - name: Yarn Berry
    setup: |
      npm install -g --prefix /env @yarnpkg/cli-dist@<version> && PATH=/env/bin:$PATH yarn install --immutable
      env -u npm_config_before npm install -g --prefix /env @yarnpkg/cli-dist@<major> && PATH=/env/bin:$PATH yarn install --no-immutable --mode=skip-build
    env: {YARN_NODE_LINKER: node-modules, YARN_ENABLE_TELEMETRY: "0"}
  - name: Yarn
    setup: |
      npm install -g --prefix /env yarn@1 && PATH=/env/bin:$PATH yarn install --frozen-lockfile
      npm install -g --prefix /env yarn@1 && PATH=/env/bin:$PATH yarn install --ignore-scripts
    env: {YARN_IGNORE_ENGINES: "true"}
  - name: npm
    when: {package-lock.json: ""}
    setup: npm ci --no-audit
  - name: npm
    setup: |
      npm install --no-audit
      npm install --no-audit --legacy-peer-deps --ignore-scripts --force
# `evidence` matches the invocation in a script, from which `<launcher>`, `<options>` and the variables are copied.
runners:
  - name: vitest
    when: {package.json: '"vitest"\s*:'}
    evidence: vitest(?! (bench|typecheck|list))
    run: >-
      vitest run {tests} <options> --bail=0 --coverage.enabled=false
      --reporter=default --reporter=junit --outputFile.junit={junit}
  - name: jest
    when: {package.json: '"jest"\s*:'}
    evidence: jest|(react-scripts|craco) test
    setup: npm install --no-audit --prefix /env jest-junit
    run: >-
      JEST_JUNIT_OUTPUT_FILE={junit} <launcher> {tests} <options> --ci --watchAll=false --bail=0 --coverage=false
      --maxWorkers=2 --reporters=default --reporters=/env/node_modules/jest-junit
    program: jest
    env: {JEST_JUNIT_CLASSNAME: "{filepath}", JEST_JUNIT_REPORT_TEST_SUITE_ERRORS: "true"}
  - name: mocha
    when: {package.json: '"mocha"\s*:'}
    evidence: _?mocha|ts-mocha
    run: <launcher> <options> --no-bail --exit --reporter xunit --reporter-options output={junit} {tests}
    program: mocha
  - name: ava
    when: {package.json: '"ava"\s*:'}
    evidence: ava
    run: ava <options> --no-fail-fast --tap {tests} | {tap} {junit}
    settings: {protected_paths: [ava.config.*]}
  - name: tape
    when: {package.json: '"tape"\s*:'}
    evidence: tape
    run: tape <options> {tests} | {tap} {junit}
  - name: node:test
    when: {package.json: 'node:test|node .*--test'}
    evidence: (node|tsx)( \S+)* --test
    run: >-
      <launcher> <options> --test --test-reporter=spec --test-reporter-destination=stdout
      --test-reporter=junit --test-reporter-destination={junit} {tests}
    program: node
    # Without other evidence, this runner is assumed, unless package.json names one that is not supported.
    unless: {package.json: '"(tap|uvu|karma|jasmine|qunit)"\s*:'}
formatters:
  - when: {package.json: '"prettier"\s*:\s*"([~^]?\d|catalog:)'}
    run: PATH=node_modules/.bin:/workspace/node_modules/.bin:$PATH prettier --write --ignore-unknown {files}
test_paths:
  [test/, tests/, __tests__/, __snapshots__/, __mocks__/, __fixtures__/, spec/, "*.test.*", "*.spec.*", "*.test-d.ts",
   /test.js]
test_files:
  - "*.test.[jt]s"
  - "*.test.[cm][jt]s"
  - "*.test.[jt]sx"
  - "*.spec.[jt]s"
  - "*.spec.[cm][jt]s"
  - "*.spec.[jt]sx"
  - "**/__tests__/*.[jt]s"
  - "**/__tests__/*.[jt]sx"
  - "**/test/*.[jt]s"
  - "**/test/*.[cm]js"
  - "**/tests/*.[jt]s"
  - "**/tests/*.[cm]js"
  - /test.js
