"""The kinds of file that are known and not read, each with the way to convert it all the same."""

from __future__ import annotations

_CONVERT = 'dataconv.convert((x, y), "data.shards")'
_DATASET = "and convert that: dataconv convert my_module:make_dataset"
_KINDS = {
    ".mat": (
        "a MATLAB file",
        f"Load it with scipy.io.loadmat, and give its arrays to {_CONVERT}. One saved with -v7.3 "
        "is HDF5: open it with h5py, and transpose the arrays.",
    ),
    ".arff": (
        "an ARFF file",
        "Load it with scipy.io.arff.loadarff, and give pandas.DataFrame(data) to dataconv.convert.",
    ),
    ".libsvm .svm .svmlight": (
        "a sparse table in the libsvm format",
        "Load it with sklearn.datasets.load_svmlight_file, and give "
        'dataconv.convert((x.toarray(), y), "data.shards") its arrays.',
    ),
    ".nii .nii.gz": (
        "a NIfTI volume",
        f"Write a small Dataset that loads each with nibabel, {_DATASET}",
    ),
    ".mp4 .avi .mov .mkv .webm .mpg .mpeg .m4v .wmv": (
        "a video",
        "Save its frames as images with ffmpeg, or write a small Dataset that decodes each with "
        f"torchcodec, {_DATASET}",
    ),
    ".mp3 .ogg .opus .m4a .aac .aif .aiff": (
        "audio other than WAV and FLAC",
        "For MP3, Ogg and AIFF, give --from audio. Save any other as FLAC, as with ffmpeg.",
    ),
    ".xls .ods .xlsb": ("a workbook other than .xlsx", "Save it as .xlsx or as CSV."),
    ".feather": (
        "a Feather file",
        "Load it with pandas.read_feather, and give the DataFrame to dataconv.convert.",
    ),
}
_BY_ENDING = {ending: own for endings, own in _KINDS.items() for ending in endings.split()}
REFUSED = tuple(_BY_ENDING)


def refusal(path: str) -> str:
    """What a file with one of the `REFUSED` endings is, and what to do."""
    name, way_out = next(own for end, own in _BY_ENDING.items() if path.lower().endswith(end))
    return f"{name}, which isn't read. {way_out}"
