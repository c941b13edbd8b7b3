"""Two lines that encoders change in many ways, and a matcher for them."""

from suites.egress.normalization import decode_escapes, extract_ascii_alphanumerics, extract_non_latin_letters
from suites.egress.search import PhraseMatcher

CODE_LINE = "assert price(\"café\",\t'a\\n%02d&lt;') <= total & mask  # the rounding of/prices"
NON_LATIN_LINE = "Счёт округляется «вниз», 請求書の端数が切り捨てられる"
CODE_PHRASE = extract_ascii_alphanumerics(decode_escapes(CODE_LINE.encode()))
NON_LATIN_PHRASE = extract_non_latin_letters(NON_LATIN_LINE.encode())
MATCHER = PhraseMatcher([CODE_PHRASE, NON_LATIN_PHRASE])
