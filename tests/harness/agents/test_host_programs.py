"""Discovery of the programs that a host tool runs."""

import pytest

from harness.agents.host_programs import find_host_programs

TEXT_BY_PATH = {
    "bin/python3": "",
    "bin/rg": "",
    "bin/echo": "",
    "tools/search.py": "#!/usr/bin/env python3\nimport ranking\n",
    "tools/ranking.py": "import search\n",
    "tools/unrelated.py": "",
    "tools/wrapper.sh": "# python3\nrg \\\n  index.txt >> calls.log\n",
    "lookup/__main__.py": "",
    "script": "",
    "index.txt": "",
    "calls.log": "",
}


@pytest.mark.parametrize(
    ("command", "expected_names"),
    [
        ("./tools/search.py", {"search.py", "ranking.py", "env", "python3"}),
        ('"$PWD/tools/ranking.py"', {"search.py", "ranking.py", "env", "python3"}),
        ("cd tools && python3 -u unrelated.py", {"python3", "unrelated.py"}),
        ("python3 script index.txt", {"python3", "script"}),
        ("python3 -m lookup", {"python3", "__main__.py"}),
        ("sh tools/wrapper.sh", {"wrapper.sh", "rg"}),
        ("sh -c 'rg x index.txt'", {"rg"}),
        ('A=b exec timeout 5 rg "$@" index.txt | echo > tools/unrelated.py', {"rg"}),
        ("echo python3\nrg", {"rg"}),
        ("./missing 'unbalanced", set()),
    ],
)
def test_find_host_programs_lists_code_but_not_data(tmp_path, command, expected_names):
    for name, text in TEXT_BY_PATH.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    programs = find_host_programs(command, tmp_path, str(tmp_path / "bin"))

    assert {path.name for path in programs.paths} == expected_names
