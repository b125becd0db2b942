"""Text files are read in the encoding in which they were saved."""

import pytest

import s3t
from s3t.storage.text import read_text

ENGLISH_ROWS = "video,question,answer\n" + "".join(f"clips/{number}.mp4,How many cups?,3\n" for number in range(200))


def saved(folder, data):
    (folder / "q.csv").write_bytes(data)
    return folder / "q.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "{}\n", "20°C.mp4\n", "values: [✓, ✗]\n", '<meta charset="cp1251">é', "a+AGE-b"])
def test_short_unicode_is_never_left_to_a_guess(text, encoding, tmp_path, caplog):
    assert (read_text(saved(tmp_path, text.encode(encoding))), caplog.text) == (text, "")


@pytest.mark.parametrize(
    ("question", "encoding"),
    [
        ("Wie viele Würfel?", "cp1252"),
        ("Сколько чашек?", "cp1251"),
        ("桌子上有几个杯子？", "gb18030"),
        ("ボールは何色ですか？", "cp932"),
        ("Сколько чашек?", "utf-16-le"),
    ],
)
def test_one_question_in_another_script_among_english_ones(question, encoding, tmp_path, caplog):
    text = f"{ENGLISH_ROWS}a.mp4,{question},3\n"
    assert read_text(saved(tmp_path, text.encode(encoding))) == text
    assert ("save it as UTF-8" in caplog.text) == (not encoding.startswith("utf"))


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n" + bytes(range(256)), bytes(64), b"\xef\xbb\xbfcaf\xe9"])
def test_a_file_whose_encoding_cant_be_told_is_refused(data, tmp_path):
    with pytest.raises(s3t.S3TError, match="Save it as UTF-8"):
        read_text(saved(tmp_path, data))
