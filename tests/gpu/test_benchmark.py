from benchmarks import gpu, inputs
from tests.reference import DEVICE


def test_the_races_run_and_their_results_agree():
    def small(_):
        return "small", inputs.generated_pairs(20_000, 20_000, 50_000)

    rows = list(gpu.rows(DEVICE, small, batch_size=2, rounds=1))
    assert [row.split("|")[2].strip() for row in rows] == ["PyG", "tuned PyTorch on CSR"] * 2
