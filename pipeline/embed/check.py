"""The texts that calibrate a quantised model, and those that compare a fast runtime with the reference."""

from ragline.pipeline.embed.vectors import Vectors

CANARY = "Nghỉ phép: 12 days"  # Embedded whenever a cached model is opened, to detect damaged weights.

CALIBRATION = [
    "# Returns\n\nA customer may send an item back within thirty days of delivery. The warehouse inspects "
    "it, and the refund reaches the original card about a week later. Gifts are exchanged, not refunded.",
    "Điều 14. Thời giờ làm việc\n\n1. Người lao động làm việc không quá tám giờ trong một ngày.\n"
    "2. Công ty phải báo trước ít nhất ba ngày khi thay đổi ca làm việc, trừ trường hợp khẩn cấp.",
    "```python\ndef retry(call, attempts=3):\n    for n in range(attempts):\n        try:\n"
    "            return call()\n        except TimeoutError:\n            time.sleep(2 ** n)\n```",
    "| Region | Q1 | Q2 | Change |\n|---|---|---|---|\n| North | $1,204.50 | $1,377.10 | +14.3% |\n"
    "| South | $988.00 | $901.25 | (8.8%) |",
    "Mice given the inhibitor (n = 24) had smaller tumours than controls (p < 0.01), although expression of "
    "IL-6 was unchanged. We conclude that the effect does not depend on inflammation.",
    "Install > Linux\n\n- Run `./configure --prefix=/opt/tool`\n- See [the guide](https://example.org/a?b=1)\n"
    '- **Never** run it as root!\n\n<div class="note">Error E4031 means that the port is taken.</div>',
    "员工出差前须提交申请。 経費は月末に精算します。 "
    "Отчёт готов. Die Rechnung ist fällig. ¿Dónde está el almacén? 🙂",
    "Mùa mưa ở miền Tây kéo dài từ tháng năm đến tháng mười một, khi nước lũ mang phù sa về cho ruộng lúa.",
    "why is the printer offline",
]

_PASSAGES = [
    "Security > Laptops\n\nEvery laptop is encrypted before it leaves the service desk. If yours is lost "
    "or stolen, call the duty engineer at once, even at night, so that its certificates can be revoked. "
    "You will not be charged for the first replacement. Do not leave it in a parked car or lend it out.",
    "Chương II. Hợp đồng thuê nhà\n\nBên thuê có trách nhiệm thanh toán tiền điện, nước trước ngày mùng năm "
    "hằng tháng. Nếu chậm quá mười lăm ngày, bên cho thuê được quyền đơn phương chấm dứt hợp đồng và giữ lại "
    "tiền đặt cọc. Mọi tranh chấp được giải quyết bằng thương lượng trước khi đưa ra tòa án.",
    "```go\nfunc (q *Queue) Pop(ctx context.Context) (*Job, error) {\n\tselect {\n\tcase job := <-q.ready:\n"
    '\t\treturn job, nil\n\tcase <-ctx.Done():\n\t\treturn nil, fmt.Errorf("%w", ctx.Err())\n\t}\n}\n```',
    "| Part | Bin | Stock | Unit cost |\n|---|---|---|---|\n"
    + "\n".join(f"| KX-{i * 731} | B{i} | {i * i * 7} | {i * 3.17:.2f} |" for i in range(1, 9)),
    "The lighthouse was finished in 1874, after two winters in which storms carried off the scaffolding. Its "
    "keepers rowed to the mainland once a fortnight until a cable was laid. Today it houses a tide gauge.",
    "services:\n  db:\n    image: postgres:17\n    environment:\n      PGDATA: /data\n    ports: [5432]",
    "Net revenue rose 6.2% to $418.3 million, while operating margin fell 40 basis points on higher freight.",
    "Phở ngon nhờ nước dùng ninh từ xương bò, thêm quế, hồi và gừng nướng.",
    "会议室需要提前一天预订。Les badges perdus sont remplacés à l'accueil.",
    "Appendix B",
]

# The long ones reach past the windows of local attention.
CHECK = [*_PASSAGES, "\n\n".join(_PASSAGES[:5]), "\n\n".join(_PASSAGES[::-1])]

QUERIES = ["what do I do if my laptop is stolen?", "tien dat coc thue nha", "KX-1462"]

# Stricter than the promise for unseen texts, which is 0.995 and 0.99.
MEAN_COSINE = 0.997
LEAST_COSINE = 0.994


def passes(cosines: Vectors) -> bool:
    return bool(cosines.mean() >= MEAN_COSINE and cosines.min() >= LEAST_COSINE)
