"""Terminal output."""

from bakeoff.cli.output import MAX_ALIGNED_ROWS, print_table


def test_print_table_aligns_columns_by_display_width(capsys):
    print_table(("name", "count"), [("名前名前", 1), ("a", 22)])
    assert capsys.readouterr().out.splitlines() == ["name      count", "名前名前  1", "a         22"]


def test_print_table_keeps_markup_and_control_characters_as_text(capsys):
    print_table(("name",), [("[bold]x[/bold] :smile: \x1b[2J",)])
    assert capsys.readouterr().out.splitlines()[1] == "[bold]x[/bold] :smile: \\x1b[2J"


def test_print_table_does_not_wrap_a_long_cell(capsys):
    cell = " ".join(["word"] * 2000)
    print_table(("id", "text"), [(1, cell)])
    assert capsys.readouterr().out.splitlines()[1] == f"1   {cell}"


def test_print_table_separates_a_long_table_with_tabs(capsys):
    print_table(("index", "text"), [(index, "a\tb") for index in range(MAX_ALIGNED_ROWS + 1)])
    assert capsys.readouterr().out.splitlines()[-1] == f"{MAX_ALIGNED_ROWS}\ta b"
