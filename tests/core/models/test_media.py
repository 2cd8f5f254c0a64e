import base64
import io
import random
import wave

import pypdf
import pytest
from PIL import Image

from eviction_planner.core.formats.message import Media
from eviction_planner.core.models.tokens import counter_for


def encoded(write):
    buffer = io.BytesIO()
    write(buffer)
    return base64.b64encode(buffer.getvalue()).decode()


def picture(width, height, kind="PNG", **options):
    return encoded(lambda buffer: Image.new("L", (width, height)).save(buffer, kind, **options))


def pdf(pages):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    return encoded(writer.write)


def cost(model, kind, source, detail=None):
    return counter_for(model).media(Media(kind, source, detail))


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("claude-opus-4-7", (1920, 1080), None, 2_691),
        ("claude-opus-4-7", (4000, 4000), None, 4_784),
        ("claude-sonnet-4-6", (1920, 1080), None, 1_568),
        ("claude-sonnet-4-6", (280, 56), None, 20),
        ("claude-sonnet-4-6", (7840, 1), None, 56),
        ("gpt-4o", (1024, 1024), None, 765),
        ("gpt-4o", (2048, 4096), "high", 1_105),
        ("gpt-4o", (2048, 4096), "low", 85),
        ("gpt-4o-mini", (512, 512), None, 8_500),
        ("gpt-5", (1024, 1024), None, 630),
        ("o3", (1024, 1024), None, 675),
        ("gpt-4.1-mini", (1024, 1024), None, 1_659),
        ("gpt-5.4", (3200, 3200), None, 2_500),
        ("gpt-5.4", (3200, 3200), "original", 10_000),
        ("gpt-5.6", (3840, 3200), None, 12_000),
        ("gemini-2.5-pro", (300, 300), None, 258),
        ("gemini-2.5-pro", (1536, 768), None, 516),
        ("gemini-3.5-flash", (1920, 1080), None, 1_120),
    ],
)
def test_an_image_costs_by_its_dimensions_and_the_models_rule(model, size, detail, tokens):
    assert cost(model, "image", picture(*size), detail) == tokens


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_each_image_format_is_read_bare_wrapped_or_as_a_data_url(kind):
    bare = picture(280, 56, kind)
    wrapped = base64.encodebytes(base64.b64decode(bare)).decode()
    sources = (bare, wrapped, f"data:image/{kind.lower()};base64,{bare}")
    assert [cost("claude-opus-5", "image", source) for source in sources] == [20, 20, 20]


def test_a_jpeg_is_read_behind_long_metadata():
    assert cost("claude-opus-5", "image", picture(280, 56, "JPEG", icc_profile=bytes(50_000))) == 20


def test_a_heavy_image_costs_no_more_than_a_light_one_of_its_size():
    noise = Image.frombytes("L", (560, 560), random.Random(0).randbytes(560 * 560))
    assert cost("claude-opus-5", "image", encoded(lambda buffer: noise.save(buffer, "PNG"))) == 400


@pytest.mark.parametrize(
    "source", ["", "https://example.com/a", "data:x;base64,", "é\ud800ab", "AAAA" * 99_999], ids=len
)
def test_media_that_cannot_be_opened_get_a_cautious_figure(source):
    assert cost("claude-sonnet-4-6", "image", source) == 1_568
    assert cost("claude-sonnet-4-6", "document", source) == cost("claude-sonnet-4-6", "document", pdf(5))
    assert cost("gpt-4o", "audio", source) >= 1_920


def test_a_pdf_costs_by_its_pages_and_a_damaged_one_as_five():
    page = cost("claude-sonnet-4-6", "document", pdf(1))
    assert 3_000 < page < 5_000
    assert cost("claude-sonnet-4-6", "document", f"data:application/pdf;base64,{pdf(12)}") == 12 * page
    assert cost("claude-sonnet-4-6", "document", pdf(12)[:200]) == 5 * page


def test_an_attached_text_file_costs_about_what_its_text_does():
    text = "order,amount\n" + "A-1042,19.90 euros\n" * 5_000
    attached = cost("gpt-4o", "document", base64.b64encode(text.encode()).decode())
    assert attached == pytest.approx(counter_for("gpt-4o").text(text), rel=0.4)


def test_a_wav_costs_by_its_length():
    def ten_seconds(buffer):
        with wave.open(buffer, "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(bytes(320_000))

    assert cost("gemini-2.5-pro", "audio", encoded(ten_seconds)) == pytest.approx(320, abs=1)
