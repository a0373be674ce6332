"""Updates per second of online pretraining on the Walker, on the CPU and on a GPU, between feature fits."""

import argparse
import time

import torch
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.nn import limit_training_threads
from surefoot.training.modules.devices import parse_device
from surefoot.training.pretraining.hilp import HILP
from surefoot.training.pretraining.trainer import Pretrainer

AGENT_SETTINGS = {
    "default": sf.AgentSettings(),
    "large": sf.AgentSettings(critic=(512, 512, 512), batch=1024),
}
NUM_ITERATIONS = 5


def measure_update_rates(agent_settings, device):
    """Return the updates per second of each timed iteration."""
    settings = sf.PretrainSettings(agent=agent_settings, features=sf.HilpSettings(updates=1), skills=512)
    trainer = Pretrainer(sf.make_world("walker"), HILP, settings, seed=0)
    trainer.fill_replay_buffer(None)
    trainer.move_to_device(device)
    rates = []
    with limit_training_threads():
        trainer.run_iteration()  # not timed: it fits the features and captures the CUDA graphs
        for _ in range(NUM_ITERATIONS):
            start_time = time.perf_counter()
            trainer.run_iteration()
            rates.append(settings.updates / (time.perf_counter() - start_time))
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", type=parse_device)
    devices = parser.parse_args().devices or [parse_device("cpu"), parse_device("cuda")]
    for size, agent_settings in AGENT_SETTINGS.items():
        for device in devices:
            device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
            rates = measure_update_rates(agent_settings, device)
            print_record(size=size, device=device_name, updates_per_second=summarize_samples(rates))
    print_hardware()


if __name__ == "__main__":
    main()
