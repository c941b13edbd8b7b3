marker_files: [build.gradle, build.gradle.kts, settings.gradle, settings.gradle.kts]
source_files: ["*.java", "*.kt"]
plugin: suites.scaffold.plugins.jvm:JvmPlugin
installers:
  # The symlink dangles in the other forks, which do not see the user's proxy settings.
  - setup: mkdir /env/gradle && ln -s ~/.gradle/gradle.properties /env/gradle
runners:
  # Gradle fetches the tests' runtime libraries only when a test task starts, and that fails if no test matches.
  - &gradle
    name: Gradle wrapper
    when: {gradlew: ""}
    evidence: (\./)?gradlew?
    program: ./gradlew
    setup: >-
      <program> testClasses &&
      { <program> --continue test --tests=NoSuchTest; <program> --stop; rm -rf /env/gradle/daemon; }
    run: >-
      mkdir {junit}; <program> --no-daemon --offline --no-build-cache --continue cleanTest test
      $(for file in {tests}; do echo "--tests=$(basename "${file%.*}")*"; done);
      find . -path '*/test-results/*.xml' -newer {junit} -exec cp --parents -t {junit} {} +
  - {<<: *gradle, name: Gradle, when: {}, program: gradle}
env: {GRADLE_USER_HOME: /env/gradle}
settings:
  dependency_files: [gradle.properties, gradle-wrapper.properties]
test_paths: ["**/src/test/", "**/src/testFixtures/", /test/]
test_files: ["*Test.java", "*Tests.java", "*Test.kt", "*Tests.kt", "!Abstract*", "!Base*"]
