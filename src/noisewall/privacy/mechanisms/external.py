"""A charge for noise that another library draws. The kernel can only take its price on trust."""

from noisewall.privacy.accounts import Request
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.session import MeteredSession
from noisewall.privacy.vault import new_run_id


def charge_in_full(request: Request, price: Guarantee, purpose: str) -> None:
    """Nothing is given back and nothing resumes, since the kernel sees none of the draws."""
    session = MeteredSession(request, price, new_run_id())
    session.charge(purpose)
    session.close(delivered=True, settle=False)
