"""Files that people have and debias does not read: what each is, and how to convert it."""

import re

from debias.errors import DataError

# For a signature that could also begin a header. No text has these bytes.
_BINARY = rb"(?=.*[\x00-\x08])"
_UNPACK = "Unpack it first"

_FORMATS: dict[bytes, tuple[str, str]] = {
    rb"PK\x03\x04": ("an Excel workbook or a zip archive", "Export the sheet, or unpack it"),
    rb"\xd0\xcf\x11\xe0": ("an old Excel workbook", "Export the sheet"),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _UNPACK),
    rb"\xff\x06\x00\x00sNaPpY": ("compressed with Snappy", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7-Zip archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb".{257}ustar(\x00|  \x00)": ("a tar archive", _UNPACK),
    rb"(ARROW1|FEA1)" + _BINARY: ("an Arrow or Feather file", "Open it with pandas.read_feather"),
    rb"\xff\xff\xff\xff...\x00": ("an Arrow IPC stream", "Open it with pyarrow.ipc.open_stream"),
    rb"PARE" + _BINARY: ("encrypted Parquet", "Open it with its keys"),
    rb"ORC" + _BINARY: ("an ORC file", "Open it with pandas.read_orc"),
    rb"Obj\x01": ("an Avro file", "Open it with polars.read_avro"),
    rb"SQLite format 3\x00": ("an SQLite database", "Query it with sqlite3 -header -csv"),
    rb".{8}DUCK.\x00\x00\x00": ("a DuckDB database", "Export the table with COPY"),
    rb"\x00\x01\x00\x00Standard (Jet|ACE) DB": ("an Access database", "Export the table"),
    rb"\x03.[\x01-\x0c][\x01-\x1f]": ("a dBase file", "Open it in a spreadsheet"),
    rb"\x89HDF\r\n": ("an HDF5 file", "Open it with pandas.read_hdf or h5py"),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", "Open it with xarray.open_dataset"),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", "Export it with MATLAB's writetable"),
    rb"RD[ABX][23]\n[ABX]\n": ("an R data file", "Open it in R with load"),
    rb"X\n\x00\x00\x00[\x02\x03]": ("an R data file", "Open it in R with readRDS"),
    rb"\x00{12}\xc2\xea\x81\x60": ("a SAS data set", "Open it with pandas.read_sas"),
    rb"HEADER RECORD\*{7}LIB": ("a SAS transport file", "Open it with pandas.read_sas"),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00": (
        "a Stata file",
        "Open it with pandas.read_stata",
    ),
    rb"\$FL[23]@\(#\)": ("an SPSS file", "Open it with pandas.read_spss"),
    rb"\x93NUMPY": ("a NumPy file", "Open it with numpy.load"),
    rb"\x80[\x02-\x05]": ("a pickle", "If you trust it, open it with pandas.read_pickle"),
    rb"%PDF-\d": ("a PDF document", "Go back to the data that it was made from"),
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml |!doctype html|html[ >])": (
        "XML or HTML",
        "Open it with pandas.read_xml or pandas.read_html",
    ),
    rb'(\xef\xbb\xbf)?\s*\[?\s*\{\s*"': ("JSON", "Open it with pandas.read_json"),
}


def refuse_other_formats(name: str, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise DataError(f"{name} is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    for signature, (kind, first_step) in _FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(
                f"{name} is {kind}. {first_step}, and give debias the table as CSV, TSV or "
                "Parquet; gzip, bzip2 and xz are read too."
            )
