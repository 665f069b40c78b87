"""A Pygments lexer. Installing Perdure registers it as `flow`."""

from __future__ import annotations

from pygments import token
from pygments.lexer import RegexLexer, bygroups, include, words

from perdure_grammar import DECLARING, LINKING, RESERVED

_NAME = r"[^\W\d]\w*|`[^`\n]+`"
_DECLARES = "|".join(sorted(DECLARING | {"effect", "class", "function"}))
_LINKS = "|".join(sorted(LINKING - {"forever"}))


class FlowLexer(RegexLexer):  # type: ignore[misc]
    name = "Perdure flow"
    aliases = ["flow", "perdure"]
    filenames = ["*.flow"]

    tokens = {
        "root": [
            (
                rf"^({_DECLARES})([ \t]+)({_NAME})",
                bygroups(token.Keyword.Declaration, token.Whitespace, token.Name.Function),
            ),
            include("expression"),
        ],
        "expression": [
            (r"\n|[^\S\n]+", token.Whitespace),
            (r"#.*", token.Comment.Single),
            (r'b"([^"\\\n]|\\.)*"', token.String),
            (r'"', token.String, "string"),
            (rf"(\.)({_NAME})", bygroups(token.Punctuation, token.Name.Attribute)),
            (r"(true|false|none|forever)\b", token.Keyword.Constant),
            (words(sorted(RESERVED), suffix=r"\b"), token.Keyword),
            (rf'({_LINKS})(?= +(?!(?:in|is|and|or|if)\b)[\w"`\[(])', token.Keyword),
            (r"\d\w*(\.\d\w*)?", token.Number),
            (r"\$(def|step|std|local)", token.Name.Namespace),
            (r"[A-Z]\w*[a-z]\w*", token.Name.Class),
            (_NAME, token.Name),
            (r"\{", token.Punctuation, "braces"),
            (r"[()\[\]},:.]", token.Punctuation),
            (r"[-+*/%@&|^~<>=!]+", token.Operator),
        ],
        "braces": [(r"\}", token.Punctuation, "#pop"), include("expression")],
        "placeholder": [(r"\}", token.String.Interpol, "#pop"), include("expression")],
        "string": [
            (r'"', token.String, "#pop"),
            (r"\\.", token.String.Escape),
            (r"\$\{", token.String.Interpol, "placeholder"),
            (r'[^"\\$\n]+|\$', token.String),
        ],
    }
