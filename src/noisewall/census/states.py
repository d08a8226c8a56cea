"""The two letters that name a state's files."""

from string import ascii_uppercase

_FIPS = """
01AL 02AK 04AZ 05AR 06CA 08CO 09CT 10DE 11DC 12FL 13GA 15HI 16ID 17IL 18IN 19IA 20KS 21KY 22LA
23ME 24MD 25MA 26MI 27MN 28MS 29MO 30MT 31NE 32NV 33NH 34NJ 35NM 36NY 37NC 38ND 39OH 40OK 41OR
42PA 44RI 45SC 46SD 47TN 48TX 49UT 50VT 51VA 53WA 54WV 55WI 56WY 60AS 66GU 69MP 72PR 78VI
"""
_POSTAL = {entry[:2]: entry[2:] for entry in _FIPS.split()}
_UNUSED_INITIALS = "QXYZ"


def abbreviation(code: str) -> str:
    """Return a state's postal abbreviation, or else two letters that no other code gets."""
    first, second = divmod(int(code), len(ascii_uppercase))
    return _POSTAL.get(code, _UNUSED_INITIALS[first] + ascii_uppercase[second])
