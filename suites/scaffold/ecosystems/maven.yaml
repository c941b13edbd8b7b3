marker_files: [pom.xml]
source_files: ["*.java", "*.kt"]
priority: 1
plugin: suites.scaffold.plugins.jvm:JvmPlugin
installers: [{}]
runners:
  # Surefire fetches its provider only if a class matches. Maven uses an artifact offline only if it still knows the
  # repository that _remote.repositories names, which a mirror in the user's settings is not.
  - &maven
    name: Maven wrapper
    when: {mvnw: ""}
    evidence: (\./)?mvnw?
    program: ./mvnw
    setup: <program> -B <reactor> test '-Dtest=*#noSuchTest' && find /env/m2 -name _remote.repositories -delete
    run: >-
      classes=$(for file in {tests}; do basename "${file%.*}*"; done | paste -sd,); mkdir {junit};
      <program> -B -o --fail-never <reactor> test ${classes:+"-Dtest=$classes"};
      find . -path '*/surefire-reports/TEST-*.xml' -newer {junit} -exec cp --parents -t {junit} {} +
  - {<<: *maven, name: Maven, when: {}, program: mvn}
# An agent's own commands get these options too. A style check would fail a right solution, or a control.
env:
  MAVEN_USER_HOME: /env/maven
  MAVEN_OPTS: >-
    -XX:TieredStopAtLevel=1 -Dmaven.repo.local=/env/m2 -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false
    -Dcheckstyle.skip=true -Denforcer.skip=true -Djacoco.skip=true -Dlicense.skip=true -Drat.skip=true
    -Dspotless.check.skip=true
settings:
  dependency_files: [maven-wrapper.properties]
test_paths: ["**/src/test/", /test/]
test_files: ["*Test.java", "*Tests.java", "*Test.kt", "*Tests.kt", "!Abstract*", "!Base*"]
