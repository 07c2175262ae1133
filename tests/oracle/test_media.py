"""src/media against Pillow, soundfile, SciPy and transformers."""

import io
import json
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps, PngImagePlugin
from scipy.signal import resample_poly
from transformers import Gemma4AudioFeatureExtractor
from transformers.image_transforms import convert_to_rgb

from media_files import png_of_chunks


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def run(treadle):
    def ask(job, data, **order):
        command = [treadle.parent / "media_driver", job, json.dumps(order)]
        result = subprocess.run(command, input=bytes(data), capture_output=True)
        if result.returncode == 1:
            raise Refused(result.stderr.decode())
        assert (result.returncode, result.stderr) == (0, b"")
        facts, _, output = result.stdout.partition(b"\n")
        return json.loads(facts), output

    return ask


@pytest.fixture(scope="module")
def pixels(run):
    def decode(data, **order):
        facts, output = run("image", data, **order)
        assert order or facts["stated"] == facts["size"]
        return np.frombuffer(output, np.uint8).reshape(*reversed(facts["size"]), 3)

    return decode


@pytest.fixture(scope="module")
def samples(run):
    def decode(data, **order):
        facts, output = run("audio", data, **order)
        return np.frombuffer(output, np.float32), facts["rate"]

    return decode


def noise(width=67, height=45, channels=3):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def their_pixels(data):
    return convert_to_rgb(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), return_numpy=True)


def png(values, colour_type, depth, interlaced):
    """Pillow writes neither interlaced files nor colours of 16 bits."""
    passes = [
        (0, 0, 8, 8),
        (4, 0, 8, 8),
        (0, 4, 4, 8),
        (2, 0, 4, 4),
        (0, 2, 2, 4),
        (1, 0, 2, 2),
        (0, 1, 1, 2),
    ]
    stored = values.astype(">u2" if depth == 16 else np.uint8)
    parts = [stored[y::down, x::across] for x, y, across, down in passes] if interlaced else [stored]
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], depth, colour_type, 0, 0, interlaced)
    rows = b"".join(b"\0" + row.tobytes() for part in parts for row in part)
    return png_of_chunks(header, rows)


def as_ycck(cmyk):
    """Changes only the Adobe marker's transform, which is enough to send the data down the other path."""
    at = cmyk.index(b"Adobe") + 11
    return cmyk[:at] + b"\2" + cmyk[at + 1 :]


def every_level_and_opacity():
    level, opacity = np.mgrid[:256, :256].astype(np.uint8)
    return Image.fromarray(np.stack([level, level, level, opacity], -1))


WIDE = np.random.default_rng(1).integers(0, 65536, (19, 23, 4))
IMAGES = {
    **{f"jpeg {ratio}": saved(noise(), "JPEG", subsampling=ratio) for ratio in ("4:4:4", "4:2:2", "4:2:0")},
    "jpeg progressive": saved(noise(), "JPEG", progressive=True),
    "jpeg with restarts": saved(noise(), "JPEG", restart_marker_blocks=2),
    "jpeg grey": saved(noise().convert("L"), "JPEG"),
    "jpeg rgb": saved(noise(), "JPEG", keep_rgb=True),
    "jpeg cmyk": (CMYK := saved(Image.frombytes("CMYK", (67, 45), noise(channels=4).tobytes()), "JPEG")),
    "jpeg ycck": as_ycck(CMYK),
    "jpeg with a trailer": saved(noise(), "JPEG") + b"a phone's video",
    **{f"png {mode}": saved(noise(channels=4).convert(mode), "PNG") for mode in ("RGB", "1", "L", "LA", "P")},
    "png alpha": saved(every_level_and_opacity(), "PNG"),
    "png of 4 colours": saved(noise().quantize(4), "PNG", bits=2, transparency=1),
    "png with a clear grey": saved(noise().convert("L"), "PNG", transparency=120),
    "png with a clear colour": saved(noise(), "PNG", transparency=noise().getpixel((3, 3))),
    "png interlaced": png(WIDE >> 8, 6, 8, True),
    "png 16 rgb": png(WIDE[..., :3], 2, 16, False),
    "png 16 rgba": png(WIDE, 6, 16, True),
    "png 16 la": png(WIDE[..., :2], 4, 16, False),
    "png of one pixel": saved(noise(1, 1), "PNG"),
    "webp": saved(noise(), "WEBP"),
    "webp alpha": saved(noise(channels=4), "WEBP"),
    "webp lossless": saved(noise(channels=4), "WEBP", lossless=True),
}


@pytest.mark.parametrize("name", IMAGES)
def test_images_decode_exactly(pixels, name):
    np.testing.assert_array_equal(pixels(IMAGES[name]), their_pixels(IMAGES[name]))


def test_grey_of_16_bits_is_scaled_where_pillow_clips_it_to_white(pixels):
    np.testing.assert_array_equal(pixels(png(WIDE[..., :1], 0, 16, False)), WIDE[..., [0, 0, 0]] >> 8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_orientation(pixels, kind):
    for code in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[code % 2]
        exif[0x010F], exif[0x0112] = "A maker", code
        for metadata in ({"exif": exif}, {"xmp": b'<x tiff:Orientation="%d"/>' % code}):
            data = saved(noise(), kind, **metadata)
            np.testing.assert_array_equal(pixels(data), their_pixels(data))


@pytest.mark.parametrize("compressed", [False, True])
def test_orientation_in_the_text_of_a_png(pixels, compressed):
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "A maker" * 20, 6
    text = PngImagePlugin.PngInfo()
    digits = exif.tobytes().hex("\n", -36)
    text.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes()):8}\n{digits}\n", zip=compressed)
    data = saved(noise(), "PNG", pnginfo=text)
    assert pixels(data).shape == (67, 45, 3)
    np.testing.assert_array_equal(pixels(data), their_pixels(data))


@pytest.mark.parametrize(
    ("method", "compressed"), [("add_text", False), ("add_itxt", False), ("add_itxt", True)]
)
def test_orientation_in_the_xmp_of_a_png(pixels, method, compressed):
    text = PngImagePlugin.PngInfo()
    getattr(text, method)("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>' + " " * 500, zip=compressed)
    data = saved(noise(), "PNG", pnginfo=text)
    assert pixels(data).shape == (67, 45, 3)
    np.testing.assert_array_equal(pixels(data), their_pixels(data))


def test_orientation_after_a_doubled_exif_prefix(pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(noise(), "JPEG", exif=b"Exif\0\0" + exif.tobytes())
    assert pixels(data).shape == (67, 45, 3)
    np.testing.assert_array_equal(pixels(data), their_pixels(data))


@pytest.mark.parametrize("kind", [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
def test_resizing_is_exact(pixels, kind):
    sizes = np.random.default_rng(kind).integers(1, 200, (40, 4)).tolist()
    sizes += [[1531, 1009, 896, 896], [40, 30, 40, 77], [40, 30, 9, 30], [3, 900, 5, 7], [1, 1, 64, 64]]
    for *source, width, height in sizes:
        image = noise(*source)
        ours = pixels(saved(image, "PNG", compress_level=0), width=width, height=height, filter=kind)
        np.testing.assert_array_equal(ours, np.array(image.resize((width, height), kind)), str(source))


@pytest.mark.parametrize("name", ["jpeg 4:2:0", "jpeg progressive", "png RGB", "webp", "webp lossless"])
def test_images_that_are_cut_short_are_refused(pixels, name):
    data = IMAGES[name]
    for length in [*range(16, len(data), len(data) // 15), len(data) - 2]:
        with pytest.raises(Refused, match="damaged"):
            pixels(data[:length])


@pytest.mark.parametrize("kind", ["GIF", "BMP", "TIFF", "AVIF", "PDF"])
def test_other_formats_are_named(pixels, kind):
    with pytest.raises(Refused, match=kind):
        pixels(saved(noise(), kind))


def test_animations_are_refused(pixels):
    with pytest.raises(Refused, match="animated"):
        pixels(saved(noise(), "WEBP", save_all=True, append_images=[noise().rotate(90)]))


def chord(rate, channels=1, seconds=2.03):
    time = np.arange(int(rate * seconds))[:, None] / rate
    tones = 0.3 * np.sin(2 * np.pi * time * (220 + 170 * np.arange(channels))) + 0.2 * np.sin(9000 * time)
    return (tones * np.hanning(len(time))[:, None]).astype(np.float32)


def recorded(kind, subtype, rate, channels):
    file = io.BytesIO()
    soundfile.write(file, chord(rate, channels), rate, subtype, format=kind)
    return file.getvalue()


SOUNDS = [
    *(("WAV", subtype, 44100, 2) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    ("WAV", "ULAW", 8000, 1),
    ("WAV", "IMA_ADPCM", 11025, 1),
    ("WAVEX", "PCM_24", 192000, 6),
    ("RF64", "PCM_16", 16001, 1),
    ("FLAC", "PCM_24", 96000, 3),
    ("OGG", "VORBIS", 22050, 2),
    ("OGG", "OPUS", 48000, 2),
    ("OGG", "OPUS", 16000, 1),
    ("MP3", "MPEG_LAYER_III", 44100, 2),
    ("MP3", "MPEG_LAYER_III", 8000, 1),
]


@pytest.mark.parametrize("sound", SOUNDS, ids=str)
def test_sounds_decode_alike(run, samples, sound):
    data = recorded(*sound)
    theirs, their_rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    ours, rate = samples(data)
    assert rate == their_rate and run("audio", data)[0]["stated"] == len(theirs) / rate
    np.testing.assert_allclose(ours, theirs.mean(1), atol=1e-4 if "OPUS" in sound else 1e-6)


@pytest.mark.parametrize("sound", SOUNDS, ids=str)
def test_sounds_that_are_cut_short_are_refused(samples, sound):
    data = recorded(*sound)
    for length in range(21, len(data) - 2, len(data) // 7):
        with pytest.raises(Refused, match=r"damaged|cut short"):
            samples(data[:length])


@pytest.mark.parametrize("sound", SOUNDS[-6:], ids=str)
def test_compressed_sounds_with_a_hole_are_refused(samples, sound):
    data = recorded(*sound)
    middle = len(data) * 2 // 3
    with pytest.raises(Refused, match="damaged"):
        samples(data[:middle] + bytes(700) + data[middle + 700 :])


def test_mp3_files_with_tags_or_joined_are_whole(samples):
    data = recorded(*SOUNDS[-2])
    plain, _ = samples(data)
    id3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)
    for trailer in (b"TAG" + bytes(125), b"APETAGEX" + bytes(60) + b"TAG" + bytes(125), bytes(300)):
        np.testing.assert_array_equal(samples(id3 + data + trailer)[0], plain)
    assert len(samples(data + id3 + data)[0]) >= 2 * len(plain)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000, 96000])
def test_resampling_agrees_with_a_polyphase_filter(samples, rate):
    ours, _ = samples(recorded("WAV", "FLOAT", rate, 1), rate=16000)
    theirs = resample_poly(chord(rate)[:, 0], 16000, rate, window=("kaiser", 14))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("rate", [24000, 44100])
@pytest.mark.parametrize(("kind", "bound"), [("wav", 2e-4), ("flac", 2e-4), ("mp3", 0.06), ("opus", 0.06)])
def test_written_sounds_are_read_by_soundfile(run, kind, bound, rate):
    _, data = run("encode", chord(rate).tobytes(), format=kind, rate=rate)
    heard, heard_rate = soundfile.read(io.BytesIO(data), dtype="float32")
    assert heard_rate == (48000 if (kind, rate) == ("opus", 44100) else rate)
    assert abs(len(heard) / heard_rate - 2.03) < 1e-4
    wanted = resample_poly(chord(rate)[:, 0], heard_rate, rate)[: len(heard)]
    assert np.linalg.norm(heard[: len(wanted)] - wanted) < bound * np.linalg.norm(wanted)


@pytest.mark.parametrize("length", [100, 161, 320, 321, 16000, 12345])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"frame_length_ms": 32, "fft_overdrive": True, "preemphasis": 0.97, "min_frequency": 125},
        {"preemphasis": 0.9, "preemphasis_htk_flavor": False, "input_scale_factor": 3, "max_frequency": 7600},
        {"per_bin_mean": np.linspace(-2, 2, 128).tolist(), "per_bin_stddev": np.linspace(1, 3, 128).tolist()},
    ],
)
def test_log_mel_features(run, settings, length):
    extractor = Gemma4AudioFeatureExtractor(**settings)
    sound = np.random.default_rng(0).normal(0, 0.1, length).astype(np.float32)
    theirs = extractor([sound])
    valid = np.asarray(theirs["input_features"][0])[np.asarray(theirs["input_features_mask"][0], bool)]
    plain = {name: value for name, value in vars(extractor).items() if isinstance(value, int | float)}
    statistics = {name: settings.get(f"per_bin_{name}", []) for name in ("mean", "stddev")}
    _, ours = run("mel", sound.tobytes(), **plain, **statistics)
    np.testing.assert_allclose(np.frombuffer(ours, np.float32).reshape(-1, 128), valid, atol=2e-5)
