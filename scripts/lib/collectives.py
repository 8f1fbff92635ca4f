"""One of the two ranks of scripts/gpu-check. Usage: collectives.py RANK STORE_FILE."""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

# Elements of 4 bytes: eager, one rail and striped messages, none of a round size.
COUNTS = (1, 257, 65_537, 16_777_259)
ROUNDS = 3


def pattern(rank: int, count: int, salt: int, device: str) -> torch.Tensor:
    """What a rank contributes. It differs by position, rank and round, so stale data shows."""
    index = torch.arange(count, dtype=torch.int64, device=device)
    return ((index * (2 * rank + 31) + 7919 * salt + rank) % 1_000_003).to(torch.int32)


def expect(name: str, got: torch.Tensor, wanted: torch.Tensor) -> None:
    wrong = int((got != wanted).sum())
    if wrong:
        raise SystemExit(f"{name}: {wrong} of {wanted.numel()} elements are wrong")


def check_collectives(rank: int, count: int, salt: int, device: str) -> None:
    inputs = [pattern(each, 2 * count, salt, device) for each in (0, 1)]
    mine, theirs, total = inputs[rank], inputs[1 - rank], inputs[0] + inputs[1]

    got = mine.clone()
    dist.all_reduce(got)
    expect("all_reduce", got, total)

    got = mine.clone()
    dist.broadcast(got, src=salt % 2)
    expect("broadcast", got, inputs[salt % 2])

    parts = [torch.zeros_like(mine) for _ in inputs]
    dist.all_gather(parts, mine)
    expect("all_gather", torch.cat(parts), torch.cat(inputs))

    got = torch.zeros_like(mine)
    dist.all_to_all_single(got, mine)
    expect("all_to_all", got, torch.cat([each.chunk(2)[rank] for each in inputs]))

    got = torch.zeros_like(mine)
    exchange = [dist.P2POp(dist.isend, mine, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for request in dist.batch_isend_irecv(exchange):
        request.wait()
    expect("send and receive", got, theirs)


def run(rank: int, store: str, backend: str, device: str) -> None:
    dist.init_process_group(
        backend, f"file://{store}", rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    for count in COUNTS:
        for salt in range(ROUNDS):
            check_collectives(rank, count, salt, device)
        if rank == 0:
            print(f"{8 * count:>10} bytes: ok", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.cuda.set_device(0)
    run(int(sys.argv[1]), sys.argv[2], "nccl", "cuda")
