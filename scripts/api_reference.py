#!/usr/bin/env python3
"""Writes docs/api.md from the public headers: each declaration outside `detail`, with its doc comment.

It relies on clang-format's layout, in which a space comes before the brace of a body and none before that of an
initialiser. A header that fits no topic, or a declaration that it does not understand, is an error.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# A title, the page that teaches the topic, and its headers. A header's own name counts before its folder's `*`.
TOPICS = [
    ("Arrays, shapes and dtypes", "arrays", "core/ndarray core/shape core/dtype core/index core/* minimal ndtape"),
    ("Creating arrays", "arrays", "core/from_values ops/creation ops/from_arrays ops/copies"),
    ("Random numbers", "arrays", "ops/random"),
    ("Indexing, gather and scatter", "arrays", "ops/indexing ops/slices ops/gather ops/scatter"),
    (
        "Reshaping, joining and padding",
        "arrays",
        "ops/views ops/sizes ops/joining ops/array_list ops/rearranging ops/padding ops/diagonals",
    ),
    (
        "Arithmetic and element-wise functions",
        "arrays",
        "ops/arithmetic ops/powers ops/trigonometry ops/rounding ops/piecewise ops/merging",
    ),
    ("Comparisons and logic", "arrays", "ops/comparisons ops/equality ops/logic"),
    (
        "Sums, reductions and statistics",
        "mathematics",
        "ops/reduction ops/sums ops/extrema ops/accumulations ops/statistics ops/descriptive ops/clip_by_norm",
    ),
    ("Sorting and searching", "mathematics", "ops/sorting ops/ranking"),
    ("Matrix multiplication and einsum", "mathematics", "ops/products ops/contractions ops/einsum ops/vector_products"),
    (
        "Linear algebra",
        "mathematics",
        "ops/matrices ops/failures ops/linear_systems ops/least_squares ops/decompositions ops/spectral "
        "ops/general_matrices ops/determinants ops/matrix_functions",
    ),
    ("FFT, interpolation and signals", "mathematics", "ops/fft ops/signals"),
    ("Special functions", "mathematics", "ops/special ops/special_integrals"),
    ("Gradients and custom ops", "gradients", "autodiff/tape autodiff/transforms autodiff/*"),
    ("vmap, scan and compile", "transforms", "autodiff/vmap graph/scan graph/compile autodiff/checkpoint"),
    ("Curve fitting, roots and ODEs", "solvers", "solvers/*"),
    ("Checking gradients", "checking", "check/check_gradients check/* testing"),
    ("Activations and softmax", "networks", "ops/activations ops/network_activations ops/softmax"),
    (
        "Convolution, pooling and resizing",
        "networks",
        "ops/windows ops/convolution ops/pooling ops/resizing ops/resampling",
    ),
    (
        "Normalisation, dropout, attention and sequences",
        "networks",
        "ops/normalization ops/dropout ops/embedding ops/attention ops/recurrent_cells ops/sequences ops/decoding",
    ),
    ("Losses", "networks", "ops/loss_weighting ops/regression_losses ops/classification_losses"),
    ("Layers and training", "networks", "nn/layer nn/layers nn/* ops/initializers"),
    (
        "Optimisers and learning rates",
        "networks",
        "nn/optimizer nn/optimizers nn/schedules nn/clipping nn/lbfgs nn/lbfgs_result",
    ),
    ("Graphs and control flow", "graphs", "graph/graph graph/variable graph/*"),
    ("ONNX and TensorFlow models", "import", "io/import io/export graph/runner"),
    ("Saving and loading", "files", "core/named_arrays io/*"),
    ("Profiling and finding NaN", "profiling", "check/profiler io/trace check/finite_guard"),
    ("Memory and threads", "memory", "core/memory core/workspace core/threads core/runtime_info"),
    ("Eigen, DLPack, Python and MPI", "interop", "interop/*"),
    ("Ops by name, and kernels", "arrays", "dispatch/op dispatch/*"),
    ("Other array functions", "arrays", "ops/*"),
]

INTRODUCTION = """\
# API reference

Every public function, class and options struct, in the namespace `ndtape`. `<ndtape/ndtape.hpp>` includes all but
`testing.hpp` and `interop/`. An `Operand` is an array or a number. Options are written in braces, in the order of their
fields: `sum(x, 1, {.keepdims = true})`. `scripts/api_reference.py` writes this page from the headers.
"""

TOKEN = re.compile(
    r"""(?P<doc>///[^\n]*) | (?P<skip>//[^\n]* | /\*.*?\*/ | ^\#(?:\\\n|[^\n])*) | (?P<space>[ \n])
      | R"(?P<mark>\w*)\(.*?\)(?P=mark)" | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \d[\w.']* | \w+ | .""",
    re.X | re.S | re.M,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
NOISE = re.compile(r"\[\[.*?\]\] ?|\b(?:inline|friend) | noexcept\b(?!\()| override\b| = default$")
TYPE = re.compile(r"(class|struct|union|enum class|enum) (?:alignas\S+ )?([\w:]+)")


class UnreadableError(Exception):
    pass


@dataclass
class Declaration:
    text: str = ""
    doc: list[str] = field(default_factory=list)
    after_gap: bool = False
    members: list["Declaration"] | None = None


def tokens_of(header: Path) -> Iterator[re.Match[str]]:
    """The header's own macros of one parameter are expanded where they stand on a line alone."""
    text = header.read_text(encoding="utf-8")
    for name, parameter, body in re.findall(r"^#define (\w+)\((\w+)\)((?:\\\n|.)*)", text, re.M):
        expansion = re.sub(rf"\b{parameter}\b", r"\\1", body.replace("\\\n", ""))
        text = re.sub(rf"^ *{name}\((.*)\)$", expansion, text, flags=re.M)
    return TOKEN.finditer(text)


def bracketed(opener: str, tokens: Iterator[re.Match[str]]) -> str:
    """The text from an opening bracket to the one that closes it."""
    text = opener
    for token in tokens:
        if token[0] == CLOSERS[opener]:
            return text + token[0]
        if not (token["doc"] or token["skip"]):
            text += bracketed(token[0], tokens) if token[0] in CLOSERS else token[0]
    raise UnreadableError(f"a {opener} is never closed")


def masked(text: str) -> str:
    """The text with `_` for each character in brackets, in an operator's name and in a template's header."""
    text = re.sub(r"(?<=\boperator)(\(\)|[^\w\s(]+)", lambda found: "_" * len(found[0]), text)
    for pattern in (r"\([^()]*\)|\{[^{}]*\}", r"<[^<>]*>"):
        count = 1
        while count:
            text, count = re.subn(pattern, lambda found: "\0" + "_" * (len(found[0]) - 1), text)
    return text


def parse(tokens: Iterator[re.Match[str]], nested: bool = False) -> list[Declaration]:
    """The declarations up to the end of a scope. Function bodies are dropped."""
    found: list[Declaration] = []
    current, newlines = Declaration(), 0
    for token in tokens:
        word = token[0]
        newlines = newlines + 1 if word == "\n" else 0
        if token["doc"]:
            current.doc += [] if current.text else [word]
        elif token["space"] or token["skip"]:
            current.after_gap |= newlines > 1 and not current.text
            current.text += " " if current.text and not current.text.endswith(" ") else ""
        elif word == "}":
            if current.text or not nested:
                raise UnreadableError(f"a scope ends within `{current.text}`")
            return found
        elif word == ";" or (word == ":" and current.text in ("public", "protected", "private")):
            found += [current] if current.text else []
            current = Declaration()
        elif word == "{" and opens_body(current.text):
            if re.match(r"(inline )?namespace\b|(class|struct|union) ", without_template(current.text)):
                current.members = parse(tokens, nested=True)
            else:
                body = bracketed(word, tokens)
                current.text += body if current.text.startswith("enum ") else ""
            found.append(current)
            current = Declaration()
        else:
            current.text += bracketed(word, tokens) if word in CLOSERS else word
    if nested or current.text:
        raise UnreadableError("the file ends within a declaration")
    return found


def opens_body(head: str) -> bool:
    return head.endswith(" ") and not re.search(r" = |requires requires(\0_*)? $", masked(head))


def without_template(text: str) -> str:
    header = re.match(r"template \0_* (requires ?\S+ ((&&|\|\|) \S+ )*)?", masked(text))
    return text[header.end() :] if header else text


def signature(declaration: Declaration) -> str:
    """One line, without a constructor's initialisers and what only the compiler needs."""
    text = re.sub(r"(?<=[({]) |,? (?=[)}])", "", " ".join(declaration.text.split()))
    initializers = re.search(r" : ", masked(text))
    if initializers and text[: initializers.start()].removesuffix(" noexcept").endswith(")"):
        text = text[: initializers.start()]
    return NOISE.sub("", text)


def name_span(text: str) -> tuple[int, int]:
    """Where the name that a signature declares stands in it."""
    start = len(text) - len(without_template(text))
    if found := TYPE.match(text, start):
        return found.span(2)
    # A function's name comes before its parameters, and any other before its value or at the end.
    for found in re.compile(r"(?<![\0\w])(operator\b.*?|[\w~]+)(?=\0| = |,|$| :)").finditer(masked(text), start):
        if text[found.end() : found.end() + 1] != "<" and found[0] not in ("decltype", "requires", "alignas"):
            return found.span()
    raise UnreadableError(f"`{text}` declares no name")


def is_for_users(text: str) -> bool:
    hidden = r"^(static_assert|extern template|using namespace)\b|= delete$|\bunavailable\(|~\w+\(|^template <> "
    # A function that hands out a reference to the library's internals is the library's own.
    return not re.search(hidden, text) and not re.match(r"(const )?detail::\w+& ", text)


def bases(owner: Declaration) -> list[str]:
    """The names of the public bases, without namespaces and template arguments."""
    head = masked(without_template(signature(owner)))
    access = "public " if head.startswith("class ") else "(?:public )?(?!private |protected )"
    return re.findall(rf"[:,] {access}(?:\w+::)*(\w+)", head)


def public_bases(owner: Declaration, hidden_types: dict[str, Declaration]) -> list[str]:
    """The nearest ones outside `detail`."""
    return [
        found
        for base in bases(owner)
        for found in (public_bases(hidden_types[base], hidden_types) if base in hidden_types else [base])
    ]


def public_members(owner: Declaration, hidden_types: dict[str, Declaration]) -> list[Declaration]:
    """With those that come from a base in `detail`, which has no entry of its own."""
    head = without_template(signature(owner))
    name = head[slice(*name_span(head))]
    members, public = [], not head.startswith("class ")
    for member in owner.members or []:
        if member.text in ("public", "protected", "private"):
            public = member.text == "public"
        elif public and not re.match(r"(template <.*> )?friend (class |struct |[\w:]+$)", member.text):
            members.append(member)
    for base in bases(owner):
        if base in hidden_types and base != name:
            inherited = public_members(hidden_types[base], hidden_types)
            members += [member for member in inherited if not re.search(rf"\b{base}\(", member.text)]
    copying = rf"\b({name}|operator=)\((const )?{name}&&?( \w+)?\)"
    return [member for member in members if member.doc or not re.search(copying, member.text)]


def wrapped(line: str, indent: str) -> list[str]:
    start = len(line) - len(without_template(line))
    if start and len(indent + line) > 120:
        return [indent + line[:start].rstrip(), *wrapped(line[start:], indent)]
    lines = [indent]
    for part in re.split(r"(?<=, )", line):
        if len(lines[-1] + part.rstrip()) > 120 and lines[-1].strip():
            lines.append(indent + "    ")
        lines[-1] += part
    return [line.rstrip() for line in lines]


def render(declaration: Declaration, prefix: str, hidden_types: dict[str, Declaration], indent: str = "") -> list[str]:
    text = signature(declaration)
    is_forward = declaration.members is None and re.fullmatch(r"(class|struct) \w+", without_template(text))
    if is_forward or not is_for_users(text):
        return []
    start, end = name_span(text)
    if text[:start].endswith("::"):  # A definition of what is declared elsewhere.
        return []
    if start == 0 and text[:end].isupper() and "_" in text[:end]:
        raise UnreadableError(f"the macro in `{text}` may declare anything")
    text = text[:start] + prefix + text[start:]
    # The gap shows that the comment above does not go on to this declaration.
    gap = [""] if declaration.after_gap and not (indent and declaration.doc) else []
    lines = gap + [indent + line for line in declaration.doc]
    if declaration.members is None:
        return lines + wrapped(re.sub(r"^constexpr detail::\S+ (\S+)\{.*\}$", r"constexpr auto \1", text) + ";", indent)
    members = [
        line
        for member in public_members(declaration, hidden_types)
        for line in render(member, "", hidden_types, indent + "  ")
    ]
    if re.search(r" : .*detail::", text):
        text = text[: masked(text).index(" : ")]
        text += f" : public {', public '.join(found)}" if (found := public_bases(declaration, hidden_types)) else ""
    if not members:
        return lines + wrapped(text + " {};", indent)
    return lines + wrapped(text + " {", indent) + trimmed(members) + [indent + "};"]


def trimmed(lines: list[str]) -> list[str]:
    return lines[1:] if lines[:1] == [""] else lines


def flattened(scope: list[Declaration], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Declaration]]:
    """Each declaration with the namespaces around it."""
    for declaration in scope:
        if declaration.text.startswith("namespace ") and declaration.members is not None:
            yield from flattened(declaration.members, (*path, *re.findall(r"\w+", declaration.text)[1:]))
        elif declaration.text.startswith("inline namespace ") and declaration.members is not None:
            yield from flattened(declaration.members, path)
        else:
            yield path, declaration


def place_of(header: str) -> tuple[int, int]:
    """The number of a header's topic, and its rank there."""
    for pattern in (header, header.split("/")[0] + "/*"):
        for topic, (_, _, patterns) in enumerate(TOPICS):
            if pattern in patterns.split():
                return topic, patterns.split().index(pattern)
    raise UnreadableError("it belongs to no topic; add it to TOPICS")


def reference(include: Path) -> str:
    headers, header = {}, ""
    sections: dict[int, list[str]] = {}
    seen = set()
    try:
        for path in sorted(include.rglob("*.hpp")):
            header = path.relative_to(include).with_suffix("").as_posix()
            headers[header] = place_of(header), list(flattened(parse(tokens_of(path))))
        hidden_types = {
            found[2]: declaration
            for _, declarations in headers.values()
            for path, declaration in declarations
            if "detail" in path and declaration.members and (found := TYPE.match(without_template(declaration.text)))
        }
        for header, ((topic, _), declarations) in sorted(headers.items(), key=lambda item: item[1][0]):
            lines = []
            for spaces, declaration in declarations:
                if spaces[:1] == ("ndtape",) and "detail" not in spaces:
                    key = (spaces, signature(declaration), declaration.members is None)
                    if key in seen and not declaration.doc:
                        continue
                    seen.add(key)
                    lines += render(declaration, "".join(space + "::" for space in spaces[1:]), hidden_types)
                elif spaces[:1] != ("ndtape",) and not declaration.text.startswith("template "):
                    raise UnreadableError(f"`{declaration.text}` is outside the namespace ndtape")
            if lines:
                sections.setdefault(topic, []).extend(["", f"// ndtape/{header}.hpp", *trimmed(lines)])
    except UnreadableError as error:
        sys.exit(f"{include / header}.hpp: {error}")

    contents, body = [], []
    for topic, lines in sections.items():
        title, page, _ = TOPICS[topic]
        contents.append(f"- [{title}](#{re.sub(r'[^a-z -]', '', title.lower()).replace(' ', '-')})")
        # The tests run `cpp` blocks, and these are declarations only.
        body += ["", f"## {title}", "", f"See [{page}.md]({page}.md).", "", "```hpp", *trimmed(lines), "```"]
    return "\n".join([INTRODUCTION, *contents, *body, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parents[1], help="the project's folder")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    arguments = parser.parse_args()
    include, page = arguments.root / "include/ndtape", arguments.root / "docs/api.md"
    if not include.is_dir():
        sys.exit(f"{include}: no such folder")
    text = reference(include)
    if not arguments.check:
        page.write_text(text, encoding="utf-8")
    elif not page.exists() or page.read_text(encoding="utf-8") != text:
        sys.exit(f"{page} is out of date: run scripts/api_reference.py")


if __name__ == "__main__":
    main()
