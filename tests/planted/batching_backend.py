"""A Relu device that builds in batches: `options = {fault = "only_in_a_batch"}`."""

import os

import numpy as np

from autoscan.backends import protocol


class Program:
    def __init__(self, how, error):
        self.how, self.error = how, np.float32(error)

    def run(self, inputs, threads):
        y = np.maximum(inputs["x"], 0) + self.error
        return protocol.Run([y], protocol.Evidence(facts={"built": self.how}))


class Backend(protocol.Backend):
    batch_size = 8

    def compile(self, model, place, options):
        return Program("alone", self.table.settings["options"]["fault"] == "always")

    def compile_batch(self, programs):
        fault = self.table.settings["options"]["fault"]
        if fault == "crashes":
            os.abort()
        if fault == "strays_in_a_batch":
            return [Program("batched", 1 + np.random.default_rng().random()) for _ in programs]
        return [Program("batched", fault != "none") for _ in programs]
