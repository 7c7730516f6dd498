"""Selection of LaBSE for languages that the default encoder does not support."""

import re
from collections import Counter

from datasets import Dataset

from hf_dann.data.text_batches import get_string_column

MIN_LABSE_ROW_FRACTION = 0.05  # of the source or target rows; fewer do not justify a 4x slower encoder

# The languages in LaBSE's model card that are not in the default encoder's, by ISO code and name.
LABSE_LANGUAGES = """
af afr afrikaans, am amh amharic, as asm assamese, az aze azj azerbaijani, be bel belarusian, bn ben bengali bangla,
bo bod tibetan, bs bos bosnian, ceb cebuano, co cos corsican, cy cym welsh, eo epo esperanto, eu eus basque,
fy fry frisian, ga gle irish, gd gla gaelic, ha hau hausa, haw hawaiian, hmn hmong, ht hat haitian, ig ibo igbo,
is isl icelandic, jv jav javanese, kk kaz kazakh, km khm khmer, kn kan kannada, ky kir kyrgyz, la lat latin, lb ltz
luxembourgish, lo lao, mg mlg plt malagasy, mi mri maori, ml mal malayalam, mt mlt maltese, ne nep npi nepali,
ny nya chichewa, or ori ory odia, pa pan punjabi, rw kin kinyarwanda, si sin sinhala, sm smo samoan, sn sna shona,
so som somali, st sot sesotho, su sun sundanese, sw swa swh swahili kiswahili, ta tam tamil, te tel telugu,
tg tgk tajik, tk tuk turkmen, tl tgl fil tagalog filipino, tt tat tatar, ug uig uyghur, uz uzb uzn uzbek,
wo wol wolof, xh xho xhosa, yi yid ydd yiddish, yo yor yoruba, zu zul zulu
"""
LABSE_NAMES = frozenset(re.findall(r"\w+", LABSE_LANGUAGES))


def requires_labse(language: str) -> bool:
    """Return whether only LaBSE supports `language`, given in a form such as `sw`, `sw-KE`, `swh_Latn` or `Swahili`."""
    return re.split(r"[-_ ]", language.lower())[0] in LABSE_NAMES


def count_rows_by_language(tables: list[Dataset]) -> Counter[str]:
    """Count the rows of each language. Rows without a language are counted under `None`."""
    row_counts: Counter[str] = Counter()
    for table in tables:
        row_counts.update(get_string_column(table.data.table, "language").to_pylist())
    return row_counts


def find_labse_languages(*table_groups: list[Dataset]) -> list[str]:
    """Return the languages that select LaBSE. The threshold applies to each group (source, target) separately."""
    languages: list[str] = []
    for tables in table_groups:
        row_counts = count_rows_by_language(tables)
        unsupported_languages = [code for code in row_counts if code and requires_labse(code)]
        if sum(row_counts[code] for code in unsupported_languages) >= MIN_LABSE_ROW_FRACTION * row_counts.total():
            languages += unsupported_languages
    return list(dict.fromkeys(languages))
