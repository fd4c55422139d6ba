"""Turns the ```cpp blocks of Markdown pages into C++ tests.

A block with `int main` is a program of its own, one with `TEST(` stands at namespace scope, and any other is the body
of a test. If a block prints and a ```text block directly follows it, that text is its expected output.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

FENCE = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,}) *(?P<language>[\w+]*)[^\n`]*\n(?P<body>.*?)^ *(?P=fence) *$", re.S | re.M
)
INCLUDE = re.compile(r"^ *#include.*$", re.M)
PRINTS = re.compile(r"\b(print|println|printf|puts)\(|\bcout\b")
PREAMBLE = """\
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ndtape/ndtape.hpp>
#if __has_include(<ndtape/testing.hpp>)
#include <ndtape/testing.hpp>
#endif
#include "docs/example.hpp"
namespace nd = ndtape;
"""


@dataclass
class Block:
    line: int
    code: str
    output: str | None


def body_of(fence: re.Match[str]) -> str:
    return "".join(line.removeprefix(fence["indent"]) for line in fence["body"].splitlines(keepends=True))


def find_blocks(text: str) -> list[Block]:
    fences = list(FENCE.finditer(text))
    blocks = []
    for fence, after in zip(fences, [*fences[1:], None], strict=False):
        if fence["language"] not in ("cpp", "c++"):
            continue
        block = Block(text.count("\n", 0, fence.start("body")) + 1, body_of(fence), None)
        adjoins = after and after["language"] == "text" and not text[fence.end() : after.start()].strip()
        if after and adjoins and PRINTS.search(block.code):
            block.output = body_of(after)
        blocks.append(block)
    return blocks


def translate(page: Path, name: str, folder: Path) -> dict[str, str]:
    """The sources for one page, by their paths within `folder`."""
    sources, includes, tests = {}, [], []
    for block in find_blocks(page.read_text(encoding="utf-8")):
        place = f'#line {block.line} "{page}"\n'
        if re.search(r"\bint main\b", block.code):
            program = f"{name}_{block.line}"
            sources[f"programs/{program}.cpp"] = place + block.code
            body = f'ndtape::test::run_program(R"({folder / program})");'
        else:
            includes += INCLUDE.findall(block.code)
            body = place + INCLUDE.sub("", block.code)
            if re.search(r"\bTEST(_F|_P)?\(", block.code):
                tests.append(body)
                continue
        body = f"[] {{\n{body}\n}}"
        if block.output is None:
            call = f"{body}();"
        else:
            call = f'ndtape::test::expect_output({body}, R"output({block.output})output");'
        tests.append(f"{place}TEST(Docs_{name}, Line{block.line}) {{ {call} }}")
    if tests:
        sources[f"pages/{name}.cpp"] = "\n".join([PREAMBLE, *includes, "namespace {", *tests, "}\n"])
    return sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that pages are named from")
    parser.add_argument("folder", type=Path, help="where the sources go, and where the programs will be")
    parser.add_argument("pages", type=Path, nargs="*")
    arguments = parser.parse_args()

    written = []
    for page in arguments.pages:
        name = re.sub(r"\W", "_", str(page.relative_to(arguments.root).with_suffix("")))
        for relative, source in translate(page, name, arguments.folder).items():
            path = arguments.folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            # A file that keeps its time is not compiled again.
            if not path.exists() or path.read_text(encoding="utf-8") != source:
                path.write_text(source, encoding="utf-8")
            written.append(str(path))
    print(";".join(written), end="")


if __name__ == "__main__":
    main()
