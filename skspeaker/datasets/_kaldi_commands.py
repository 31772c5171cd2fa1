"""Parsing of the conversion commands in a Kaldi ``wav.scp``. The commands are never run."""

import re
import shlex
from pathlib import PureWindowsPath
from typing import NamedTuple

_MIN_SAMPLE_RATE = 16000  # the models' rate; a lower rate would remove frequencies that they use
_STDERR_REDIRECT = re.compile(r"\s2>\s*(/dev/null|(?i:nul))\s*$")
# A POSIX shell never needs to escape these characters, so such a backslash separates directories.
_WINDOWS_SEPARATOR = re.compile(r"\\[\w.]")
# Group 1 is a quoted string. In a Windows command, an apostrophe outside one is part of a path.
_QUOTED_STRING_OR_APOSTROPHE = re.compile(r"""("[^"]*"|(?<![^\s=])'[^']*')|'""")
_RATE_OPTION = r"(?:-r ?|--rate[ =]|-ar |rate (?:-[hv] )?)(\d+(?:\.\d+)?k?)"


class CommandInput(NamedTuple):
    """The input file and channel of a conversion command."""

    file: str
    channel: int | None  #: zero-based


class _CommandSyntax(NamedTuple):
    """Regular expressions for a program's arguments, each of which is followed by a space."""

    before_file: str
    after_file: str
    channel: str | None = None  #: the channel option; group 1 is the channel number
    first_channel: int = 1


def _make_options_pattern(*options: str) -> str:
    """Return a pattern that matches any number of `options`, in any order."""
    return f"(({'|'.join(options)}) )*"


_SPH2PIPE_CHANNEL = r"-c ?([12])"
_SPH2PIPE_OPTIONS = _make_options_pattern("-f ?(wav|rif)", "-p", _SPH2PIPE_CHANNEL)

_FLAC_OPTIONS = _make_options_pattern("-[cdsf]+", "--(decode|stdout|silent|totally-silent|force)", "-o -")

_SOX_CHANNEL = r"remix ([1-9]\d*)"
_SOX_GLOBAL = r"-q|-V\d?|-D|-R|--no-dither"
_SOX_INPUT = _make_options_pattern(_SOX_GLOBAL, "(-t|--type) (wav|flac|mp3|ogg|sph|nist|aiff)")
_SOX_OUTPUT = _make_options_pattern(
    _SOX_GLOBAL,
    r"(-t|--type) \.?wav(pcm)?",
    "(-b ?|--bits[ =])(16|24|32)",
    "(-e|--encoding) signed(-integer)?",
    "(-c ?|--channels[ =])1",
    _RATE_OPTION,
)
_SOX_EFFECTS = _make_options_pattern(_SOX_CHANNEL, "remix -", "channels 1", _RATE_OPTION)

_FFMPEG_CHANNEL = r"(?:-map_channel 0\.0\.|-(?:af|filter:a) pan=(?:mono|1c)\|c0=c)(\d+)"
_FFMPEG_GLOBAL = r"-nostdin|-hide_banner|-nostats|-y|-(v|loglevel) [\w+-]+|-threads \d+"
_FFMPEG_OUTPUT = _make_options_pattern(
    _FFMPEG_GLOBAL,
    "-vn|-map 0:a(:0)?|-bitexact",
    "-f wav",
    "-(acodec|c:a|codec:a) pcm_(s16|s24|s32|f32)le",
    r"-(ab|b:a) \d+k?",  # no effect on WAV, but common in Kaldi recipes
    "-ac 1",
    _RATE_OPTION,
    _FFMPEG_CHANNEL,
)

_COMMAND_SYNTAXES = {
    "sph2pipe": _CommandSyntax(_SPH2PIPE_OPTIONS, _SPH2PIPE_OPTIONS, _SPH2PIPE_CHANNEL),
    "flac": _CommandSyntax(_FLAC_OPTIONS, _FLAC_OPTIONS),
    "sox": _CommandSyntax(_SOX_INPUT, f"{_SOX_OUTPUT}- {_SOX_EFFECTS}", _SOX_CHANNEL),
    "ffmpeg": _CommandSyntax(
        f"{_make_options_pattern(_FFMPEG_GLOBAL)}-i ",
        f"{_FFMPEG_OUTPUT}(-|pipe:1?|/dev/stdout) ",
        _FFMPEG_CHANNEL,
        first_channel=0,
    ),
}


def parse_command(text: str) -> CommandInput:
    """Parse a command without its trailing pipe. Raise a ValueError unless it is only a conversion."""
    if is_windows := _WINDOWS_SEPARATOR.search(text) is not None:
        text = _QUOTED_STRING_OR_APOSTROPHE.sub(lambda match: match[1] or '"\'"', text)
    lexer = shlex.shlex(_STDERR_REDIRECT.sub("", text), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if is_windows:
        lexer.escape = ""
    name, *arguments = list(lexer) or [""]
    program = PureWindowsPath(name).name.lower().removesuffix(".exe")  # splits at either separator
    if syntax := _COMMAND_SYNTAXES.get(program):
        for index, file in enumerate(arguments):
            before, after = _join_arguments(arguments[:index]), _join_arguments(arguments[index + 1 :])
            is_match = re.fullmatch(syntax.before_file, before) and re.fullmatch(syntax.after_file, after)
            if is_match and not file.startswith("-"):
                _check_rates(before + after)
                return CommandInput(file, _parse_channel(syntax, before + after))
    raise ValueError(
        "this is a piped command, which is never run. Only sph2pipe, flac, sox and ffmpeg commands that "
        "convert one file or one channel are supported. Run it separately, and list its output file"
    )


def _join_arguments(arguments: list[str]) -> str:
    return "".join(f"{argument} " for argument in arguments)


def _check_rates(options: str) -> None:
    for rate in re.findall(_RATE_OPTION, options):
        if float(rate.replace("k", "e3")) < _MIN_SAMPLE_RATE:
            raise ValueError(
                f"this piped command resamples to {rate} Hz (expected at least {_MIN_SAMPLE_RATE}) "
                "and is never run. If the file already has that sample rate, remove the option"
            )


def _parse_channel(syntax: _CommandSyntax, options: str) -> int | None:
    channel_numbers = re.findall(syntax.channel, options) if syntax.channel else []
    is_mixed_first = re.search(r" - .*(remix -|channels 1) .*remix \d", options)
    if len(channel_numbers) > 1 or is_mixed_first:
        raise ValueError("this piped command selects or mixes channels more than once and is never run")
    return int(channel_numbers[0]) - syntax.first_channel if channel_numbers else None
