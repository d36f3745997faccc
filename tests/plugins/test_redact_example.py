import runpy

import pytest

from tests.kit import ROOT

redact_text = runpy.run_path(ROOT / "examples/plugins/redact.py")["redact_text"]
PHONES = """0912345678|0912 345 678|091.234.5678|0912-345-678|(028) 3822 1234|024.3825.1234|+84 912 345 678
+84912345678|(+84) 28 3822 1234|+84 (0) 912 345 678|84912345678|0084 912 345 678
+1 (415) 555-0132|(415) 555-0132|415-555-0132|+44 20 7946 0958|020 7946 0958"""


@pytest.mark.parametrize("phone", PHONES.replace("\n", "|").split("|"))
def test_a_phone_number_is_removed(phone):
    assert redact_text(f"Gọi {phone}, hoặc ĐT:{phone}.") == "Gọi [phone], hoặc ĐT:[phone]."


def test_addresses_and_neighbouring_numbers_are_removed():
    text = (
        r"[an.nguyễn+hr@công-ty.com.vn](mailto:an%40ct.vn), o'neil\_b@x.org. 0912345678,0987654321 0912345678"
    )
    assert redact_text(text) == "[[email]](mailto:[email]), [email]. [phone],[phone] [phone]"


def test_dates_sums_and_references_stay():
    text = "02.03.2024 10:30, 2024-03-02, 1.050.000.000.000, Nghị định 145/2020/NĐ-CP, 192.168.1.20, @hr"
    assert redact_text(text) == text
