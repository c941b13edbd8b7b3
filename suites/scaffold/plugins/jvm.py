"""The placeholders of Maven and Gradle, for a package that is one module of a larger build."""

import os
import shlex

from suites.scaffold.ecosystem import EcosystemPlugin, EcosystemTool
from suites.scaffold.package_tree import PackageTree


class JvmPlugin(EcosystemPlugin):
    """Resolves `<program>` and `<reactor>`."""

    def resolve_placeholders(self, tree: PackageTree, tool: EcosystemTool) -> dict[str, str]:
        """Return the path of the tool's program, and the options with which Maven builds the package's siblings."""
        root_directory = os.path.relpath(".", tree.package or ".")

        program = tool.program
        wrapper_name = program.removeprefix("./")
        if wrapper_name != program and not tree.tree.has_file(os.path.join(tree.package, wrapper_name)):
            program = f"{root_directory}/{wrapper_name}"

        reactor_options = []
        if tree.package and "<module>" in tree.tree.read_text("pom.xml") and "<parent>" in tree.read_text("pom.xml"):
            reactor_options = ["-f", f"{root_directory}/pom.xml", "-pl", tree.package, "-am"]
        return {"program": program, "reactor": shlex.join(reactor_options)}
