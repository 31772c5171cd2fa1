import json
import unicodedata

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

from skspeaker.audio import Recording, UnusableRecording
from skspeaker.datasets import load_folder, load_kaldi, load_manifest, make_speakers
from skspeaker.utils import check_labels, check_sessions

SAMPLES, SAMPLE_RATE = make_speakers(1, 1, duration=0.5)[0][0]


def write_audio(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(directory / name, SAMPLES, SAMPLE_RATE, format="WAV")
    return [directory / name for name in names]


def test_load_folder_sorts_files_and_returns_sessions(tmp_path):
    files = write_audio(tmp_path, "bo/mon/x/1.wav", "bo/mon/2.wav", "bo/1.wav", "007/mon/1.wav")
    X, y, sessions = load_folder(str(tmp_path), return_sessions=True)
    assert files[::-1] == X
    assert y.tolist() == ["007", "bo", "bo", "bo"]
    assert sessions.tolist() == ["007/mon", "bo", "bo/mon", "bo/mon"]


def test_load_folder_skips_non_audio_and_hidden_files(tmp_path):
    files = write_audio(tmp_path, "ana/1.WAV", "ana/2", "ana/3.unknown", "ana/4 [x].wav")
    write_audio(tmp_path, ".trash/1.wav", "ana/.old/1.wav", "__MACOSX/ana/1.wav", "ana/._1.wav")
    (tmp_path / "docs").mkdir()
    for name in "manifest.csv", "README", "docs/a.pdf", "ana/.DS_Store", "ana/1.txt", "ana/1.wav.pkf":
        (tmp_path / name).write_text("not audio\n" * 50)
    (tmp_path / "model.joblib").write_bytes(np.random.default_rng(0).bytes(50_000))
    assert load_folder(tmp_path)[0] == files


def test_load_folder_follows_symlinks_without_cycles(tmp_path):
    write_audio(tmp_path, "elsewhere/1.wav")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/ana").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "corpus")
    assert load_folder(tmp_path / "corpus")[0] == [tmp_path / "corpus/ana/1.wav"]


def test_load_folder_normalizes_names_to_nfc(tmp_path):
    write_audio(tmp_path, unicodedata.normalize("NFD", "민아/1.wav"))
    X, y = load_folder(tmp_path)
    assert X[0].is_file()
    assert y.tolist() == ["민아"]


def test_load_folder_decodes_and_reports_corrupt_file(tmp_path):
    write_audio(tmp_path, "ana/1.wav")
    ((samples, rate),), _ = load_folder(tmp_path, decode=True)
    assert_allclose(samples, SAMPLES, atol=1e-4)
    ((samples, rate),), _ = load_folder(tmp_path, decode=True, sample_rate=8000)
    assert (len(samples), rate) == (4000, 8000)
    (tmp_path / "ana/2.mp3").write_text("broken")
    with pytest.raises(UnusableRecording, match=r"Recording 1 .*2\.mp3"):
        load_folder(tmp_path, decode=True)


def test_load_folder_requires_speaker_directories(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        load_folder(tmp_path / "typo")
    with pytest.raises(ValueError, match="no recordings"):
        load_folder(tmp_path)
    write_audio(tmp_path, "ana/1.wav", "loose.wav")
    with pytest.raises(ValueError, match=r"loose\.wav is not in a speaker directory"):
        load_folder(tmp_path)


def test_load_folder_matches_manifest_of_real_corpus(speech_directory):
    expected = dict(zip(*load_manifest(speech_directory / "digits8k/manifest.csv"), strict=True))
    assert dict(zip(*load_folder(speech_directory / "digits8k"), strict=True)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,session\na/1.wav,007,01\nb 2.wav,José,\n",
        "\ufeffPath;SPEAKER;Session\r\na\\1.wav;007;01\r\n;;\r\nb 2.wav;José\r\n\r\n",
        "session\tspeaker\tpath\r01\t007\t./a/1.wav\r\tJose\u0301\tb 2.wav",
        'sep=,\nRecordings,,\n\n"path", "speaker",session,,\n"a/1.wav", "007",01,,\nb 2.wav , José ,,,\n',
        ",path,speaker,session\n0,{directory}/a/1.wav,007,01\n1,b 2.wav,José,\n",
    ],
)
def test_load_manifest_accepts_csv_dialects(tmp_path, text):
    files = write_audio(tmp_path, "a/1.wav", "b 2.wav")
    (tmp_path / "list.csv").write_bytes(text.format(directory=tmp_path).encode())
    X, y, columns = load_manifest(tmp_path / "list.csv", return_columns=True)
    assert files == X
    assert y.tolist() == ["007", "José"]
    assert {name: column.tolist() for name, column in columns.items()} == {"session": ["01", ""]}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_load_manifest_requires_explicit_non_utf8_encoding(tmp_path, encoding):
    write_audio(tmp_path, "1.wav")
    (tmp_path / "list.csv").write_text("path,speaker\n1.wav,José\n", encoding=encoding)
    with pytest.raises(ValueError, match=r"list\.csv is not utf-8 text"):
        load_manifest(tmp_path / "list.csv")
    assert load_manifest(tmp_path / "list.csv", encoding=encoding)[1].tolist() == ["José"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("file,name\n1.wav,ana", "no header .* 'file,name'"),
        ("path,speaker\n\n", "lists no recordings"),
        ("path,speaker,Speaker\n1.wav,ana,bo", "line 1: two columns are named 'speaker'"),
        ("1.wav,ana\npath,speaker\n2.wav,bo", "line 1: a recording is listed above the header"),
        ("path,speaker\n\n1.wav,", "line 3: the speaker is empty"),
        ("path,speaker\n1.wav,ana\n2.wav,ana\0", "line 3: the name .* ends with a NUL"),
        pytest.param("path,speaker\n1.wav," + "x" * 5000, "line 2: .* 5000 characters", id="long-name"),
        ("path,speaker\n,ana", "line 2: the path is empty"),
        ('path,speaker,note\n1.wav,ana,"two\nlines"\n3.wav,bo', r"line 4: there is no file .*3\.wav"),
        ("path,speaker\n1.wav,ana\n./1.wav,bo", "line 3: .* already listed on line 2"),
        ("path,speaker\n1.wav,Kim, Mina", "line 2: found 3 fields, expected at most 2"),
        ('path,speaker\n1.wav,"ana\n2.wav,bo\n', "line 2: a quotation mark"),
        ('path,speaker,note\n1.wav,ana,"so\n2.wav,bo,it goes"', "line 2: a quotation mark .* up to line 3"),
        ('path\tspeaker\tnote\n1.wav\tana\t"so\ngone.wav\tbo\tit goes"', "line 3: there is no file"),
        ('{"audio_filepath": "1.wav"}', "line 1: missing key 'speaker' or"),
        ('{"audio_filepath": "1.wav", "label": null}', "line 1: the speaker is empty"),
        ('{"audio_filepath": "1.wav", "label": "a", "offset": -1}', "line 1: offset must"),
        ('{"audio_filepath": "1.wav", "label": "a"}\n[]', "line 2: expected one JSON object per line"),
        ('{\n"audio_filepath": "1.wav"}', "line 1: expected one JSON object per line"),
    ],
)
def test_load_manifest_error_reports_line_and_cause(tmp_path, text, message):
    write_audio(tmp_path, "1.wav", "2.wav")
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_manifest(tmp_path / "list.csv")


@pytest.mark.parametrize("speaker", ["client_id", "speaker"])
@pytest.mark.parametrize(
    "sentences",
    [['"Bring it.', "Rain fell.", 'Come home."'], ['"Far?" she asked.', "No.", '5" nails'], ["A", "B", '"C']],
)
def test_load_manifest_preserves_literal_quotes_in_tsv(tmp_path, speaker, sentences):
    files = write_audio(tmp_path, "clips/0.mp3", "clips/1.mp3", "clips/2.mp3")
    rows = [f"v{index}\t{index}.mp3\t{sentence}\t" for index, sentence in enumerate(sentences)]
    (tmp_path / "test.tsv").write_text("\n".join([f"{speaker}\tpath\tsentence\tage", *rows]))
    X, y, columns = load_manifest(tmp_path / "test.tsv", return_columns=True)
    assert (X, y.tolist(), columns["sentence"].tolist()) == (files, ["v0", "v1", "v2"], sentences)


def test_load_manifest_unquotes_tsv_except_common_voice(tmp_path):
    write_audio(tmp_path, "1.wav")
    for speaker, field, expected in [
        ("speaker", '"a ""b""\nc"', 'a "b"\nc'),
        ("client_id", '"Hi."', '"Hi."'),
    ]:
        (tmp_path / "list.tsv").write_text(f"{speaker}\tpath\tnote\nana\t1.wav\t{field}\n")
        assert load_manifest(tmp_path / "list.tsv", return_columns=True)[2]["note"].tolist() == [expected]


def test_load_manifest_accepts_common_voice_saved_by_r(tmp_path):
    files = write_audio(tmp_path, "clips/1.mp3")
    (tmp_path / "test.tsv").write_text('"client_id"\t"path"\n"ana"\t"1.mp3"\n')
    X, y = load_manifest(tmp_path / "test.tsv")
    assert (X, y.tolist()) == (files, ["ana"])


def test_load_manifest_reads_field_cases(speech_directory):
    directory = speech_directory.parent / "field_cases" / "table"
    if not directory.is_dir():
        pytest.skip("the field_cases directory is missing")
    assert [len(load_manifest(directory / name)[0]) for name in ["three_rows.tsv", "one_row.tsv"]] == [3, 1]


def test_load_manifest_reads_nemo_json_lines(tmp_path):
    unsegmented, call = write_audio(tmp_path, unicodedata.normalize("NFD", "é.wav"), "call.wav")
    entries = [
        {"audio_filepath": "é.wav", "duration": 0.5, "label": "007", "text": "hi"},
        {"audio_filepath": str(call), "offset": 0, "duration": 0.25, "label": 7},
        {"audio_filepath": "call.wav", "offset": 0.25, "duration": None, "speaker": "bo"},
    ]
    (tmp_path / "train.json").write_text("\n\n".join(map(json.dumps, entries)))
    X, y, columns = load_manifest(tmp_path / "train.json", return_columns=True)
    assert [unsegmented, Recording(call, start=0, stop=0.25), Recording(call, start=0.25)] == X
    assert (y.tolist(), columns["text"].tolist()) == (["007", "7", "bo"], ["hi", "", ""])


def test_load_manifest_resolves_nemo_paths_against_one_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_audio(tmp_path, "wav/1.wav", "wav/2.wav")
    (tmp_path / "lists").mkdir()
    entries = [{"audio_filepath": f"wav/{file.name}", "label": "ana"} for file in files]
    (tmp_path / "lists/train.json").write_text("\n".join(map(json.dumps, entries)))
    assert load_manifest("lists/train.json")[0] == files
    write_audio(tmp_path, "lists/wav/1.wav")
    with pytest.raises(ValueError, match=r"line 2: there is no file .*lists.wav.2\.wav"):
        load_manifest("lists/train.json")


def test_load_manifest_does_not_pad_fields_to_longest(tmp_path):
    files = write_audio(tmp_path, *(f"{index}.wav" for index in range(20)))
    notes = ["x" * 5000] + ["short"] * 19
    rows = [f"{file.name},ana,{note}" for file, note in zip(files, notes, strict=True)]
    (tmp_path / "list.csv").write_text("\n".join(["path,speaker,note", *rows]))
    column = load_manifest(tmp_path / "list.csv", return_columns=True)[2]["note"]
    assert (column.tolist(), column.dtype) == (notes, np.dtypes.StringDType())


def test_load_manifest_columns_support_string_functions_and_groups(tmp_path):
    files = write_audio(tmp_path, "1.wav", "2.wav")
    entries = [
        f'{{"audio_filepath": "{file.name}", "label": "ana", "session": "day{index}", "text": "\\ud83d"}}'
        for index, file in enumerate(files)
    ]
    (tmp_path / "list.json").write_text("\n".join(entries))
    X, y, columns = load_manifest(tmp_path / "list.json", return_columns=True)
    assert np.char.endswith(columns["session"], "1").tolist() == [False, True]
    assert len(list(GroupKFold(2).split(X, y, columns["session"]))) == 2
    assert check_sessions(columns["session"], 2).tolist() == check_labels(columns["session"], 2).tolist()
    assert columns["text"][0] == r"\ud83d"  # a lone surrogate


@pytest.fixture
def kaldi_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path, "wav/1.wav", "wav/call 2.wav")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wav.scp").write_bytes(
        f"\ufeffr1 wav/1.wav\r\n\r\nr2\t{tmp_path}/wav/call 2.wav ".encode()
    )
    (tmp_path / "data/utt2spk").write_text("r2 bo\nr1  007\n")
    return tmp_path / "data"


def test_load_kaldi_reads_data_directory(kaldi_directory, tmp_path, monkeypatch):
    X, y, names = load_kaldi("data", return_names=True)
    assert [tmp_path / "wav/call 2.wav", tmp_path / "wav/1.wav"] == X
    assert (y.tolist(), names) == (["bo", "007"], ["r2", "r1"])
    monkeypatch.chdir(kaldi_directory)
    assert load_kaldi(kaldi_directory, root=tmp_path)[0] == X


def test_load_kaldi_reads_segments(kaldi_directory, tmp_path):
    (kaldi_directory / "segments").write_text("u1 r1 0 0.2\nu2 r1 0.25 -1 1\n")
    (kaldi_directory / "utt2spk").write_text("u1 ana\nu2 bo\n")
    file = tmp_path / "wav/1.wav"
    assert load_kaldi(kaldi_directory)[0] == [
        Recording(file, start=0, stop=0.2),
        Recording(file, channel=1, start=0.25),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wav.scp", "r1 touch ran |", "wav.scp, line 1: this is a piped command"),
        ("wav.scp", "r1 wav/3.wav", "line 1: there is no file wav/3.wav"),
        ("wav.scp", "r1 wav/1.wav", "wav.scp has no line for the utterance 'r2'"),
        ("utt2spk", "r1 ana", "utt2spk has no line for the utterance 'r2'"),
        ("utt2spk", "r1 ana\nr1 bo", "line 2: 'r1' is listed twice"),
        ("utt2spk", "r1,ana", "line 1: expected an ID, a space and a value"),
        ("utt2spk", "r1 ana bo", "line 1: expected one speaker"),
        ("utt2spk", "r1 ana\nr2 ana\0", "line 2: the name .* ends with a NUL"),
        ("utt2spk", "\n", "utt2spk is empty"),
        ("segments", "u1 r3 0 1", "line 1: wav.scp has no recording 'r3'"),
        ("segments", "u1 r1 0", "line 1: expected a recording, a start"),
        ("segments", "u1 r1 0,5 1", "line 1: .*'0,5'"),
        ("segments", "u1 r1 2 1", "line 1: stop must be greater than start"),
    ],
)
def test_load_kaldi_error_reports_line_and_cause(kaldi_directory, tmp_path, name, text, message):
    (kaldi_directory / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        load_kaldi(kaldi_directory)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("sph2pipe -f wav {} |", None),
        ("/opt/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 {} |", 1),
        ("sph2pipe -c 1 -p -f rif {}|", 0),
        ("flac -c -d -s {} |", None),
        ("sph2pipe {} -f wav -c2 |", 1),
        ("flac -cds {} |", None),
        ("flac -d -o - {} |", None),
        ("sox {} -c1 -r16000 -b16 -t wav - |", None),
        ("sox {} --channels 1 --type wav - remix 2 rate -v 16k |", 1),
        ("sox {} -t wav - channels 1 rate 16000 |", None),
        ("ffmpeg -i {} -f wav -ar 16000 -ab 16 -ac 1 - |", None),
        ("ffmpeg -i {} -map 0:a:0 -f wav - 2>/dev/null |", None),
        ("sox {} -t wav - |", None),
        ("sox -t flac {} -r 16k -b 16 -e signed-integer -c 1 -t wav - remix 2 |", 1),
        ("ffmpeg -v 8 -i {} -f wav -acodec pcm_s16le -|", None),
        ("ffmpeg -nostdin -i {} -ar 16000 -map_channel 0.0.1 -f wav pipe:1 |", 1),
        ("ffmpeg -i {} -af 'pan=mono|c0=c0' -f wav - |", 0),
    ],
)
def test_load_kaldi_resolves_conversion_command_to_file(kaldi_directory, tmp_path, command, channel):
    file = tmp_path / "wav/call 2.wav"
    (kaldi_directory / "wav.scp").write_text("r1 wav/1.wav\nr2 " + command.format("'wav/call 2.wav'"))
    assert load_kaldi(kaldi_directory)[0][0] == (
        file if channel is None else Recording(file, channel=channel)
    )
    (kaldi_directory / "segments").write_text("r1 r1 0 1\nr2 r2 0.1 0.3")
    assert load_kaldi(kaldi_directory)[0][0] == Recording(file, channel=channel, start=0.1, stop=0.3)


@pytest.mark.parametrize(
    "command",
    [
        r"sox wav\1.wav -t wav - |",
        r"C:\tools\SOX.EXE .\wav\1.wav -t wav - 2>NUL |",
        r'"C:\Program Files\ffmpeg.exe" -i "wav\1.wav" -f wav - |',
        r"sox O'Brien\..\wav\1.wav -t wav - |",
        r"sox O'Brien\..\O'Brien\..\wav\1.wav -t 'wav' - |",
        r"""sox "O'Brien\..\wav\1.wav" -t wav - |""",
        r"sox 'with space\..\wav\1.wav' -t wav - |",
        r"sox with\ space/../wav/1.wav -t wav - |",
    ],
)
def test_load_kaldi_distinguishes_windows_separators_from_escapes(kaldi_directory, tmp_path, command):
    (tmp_path / "O'Brien").mkdir()
    (tmp_path / "with space").mkdir()
    (kaldi_directory / "wav.scp").write_text(f"r1 wav/1.wav\nr2 {command}")
    assert load_kaldi(kaldi_directory)[0][0].samefile(tmp_path / "wav/1.wav")


@pytest.mark.parametrize(
    "command",
    [
        "|",
        "sph2pipe -f wav -t 0:1 wav/1.wav |",
        "sph2pipe -f wav wav/1.wav ran |",
        "flac -c -d -s --skip=100 wav/1.wav |",
        "flac -c -d -s wav/1.wav | sox - -t wav - speed 0.9 |",
        "flac -c -d -s wav/1.wav; touch ran |",
        "sox wav/1.wav -t wav - trim 0 1 |",
        "sox wav/1.wav -t wav - remix 1,2 |",
        "sox wav/1.wav wav/1.wav -t wav - |",
        "sox -v 0.5 wav/1.wav -t wav - |",
        "sox -r 16000 wav/1.wav -t wav - |",
        "sox wav/1.wav -r 8000 -t wav - |",
        "sox wav/1.wav -t wav - > ran |",
        "sox wav/1.wav -t wav - rate 8k rate 16k |",
        "sox wav/1.wav -t wav - channels 1 remix 1 |",
        "ffmpeg -i wav/1.wav -map_channel 0.0.0 -map_channel 0.0.1 -f wav - |",
        "ffmpeg -i wav/1.wav -map 0:a:1 -f wav - |",
        "ffmpeg -i wav/1.wav -f wav - 2>ran |",
        "ffmpeg -ss 1 -i wav/1.wav -f wav - |",
        "ffmpeg -i wav/1.wav -af volume=2 -f wav - |",
        "ffmpeg -i wav/1.wav -f wav ran |",
    ],
)
def test_load_kaldi_rejects_unsupported_command(kaldi_directory, tmp_path, command):
    (kaldi_directory / "wav.scp").write_text(f"r1 wav/1.wav\nr2 {command}")
    with pytest.raises(ValueError, match=r"line 2: .*piped command.*never run"):
        load_kaldi(kaldi_directory)
    assert not (tmp_path / "ran").exists()
