"""`actor` and `feedback` when things go wrong. They have no memory port, so their buses are streams."""

import dataclasses

import numpy as np
import pytest

from kiwicha.hw.actor import ActorConfig, ActorCore, FeedbackCore
from kiwicha.hw.actor.layout import OFFSET_BITS, Region
from kiwicha.sw.actor import ActorDriver, policy_image
from kiwicha.sw.device import open_device
from kiwicha.sw.feedback import FeedbackDriver, FeedbackReference, power_values
from tests.hw.actor.test_feedback import SETTINGS, SMALL, beam, follow, policy_for
from tests.sw.actor.policies import random_integers, random_words

LOOP = dataclasses.replace(SETTINGS, timeout=1_000_000)


class ActorRig:
    config = ActorConfig()

    def __init__(self):
        self.rng, self.device = np.random.default_rng(0), open_device(ActorCore, self.config, stall=0.2)
        self.connect()

    def connect(self):
        self.driver = ActorDriver(self.device, self.config)
        self.policy = random_integers(self.config, (9, 17, 3), self.rng)
        self.driver.load(self.policy)

    def begin(self):
        self.words = random_words(self.rng, 6, self.config.max_inputs)
        self.device.send("s_axis_state", self.words.astype("<i4"))
        self.driver.registers.start()

    def survive(self):
        self.device.receive("m_axis_action", len(self.words), 20_000)

    def assert_finishes_right(self):
        actions = self.device.receive("m_axis_action", len(self.words), 2000).view("<i4")[:, :3]
        np.testing.assert_array_equal(actions, self.policy.infer(self.words[:, :9])[0])

    def stall(self, cycles):
        self.device.hold("m_axis_action")
        self.device.step(cycles)
        self.device.hold("m_axis_action", False)


class FeedbackRig:
    config = SMALL

    def __init__(self):
        self.rng, self.device = np.random.default_rng(0), open_device(FeedbackCore, self.config, stall=0.2)
        self.policy, self.steps = policy_for(LOOP, hidden=(5,)), beam(SMALL.window + 6)
        self.connect()

    def connect(self):
        self.driver = FeedbackDriver(self.device, self.config, LOOP)
        self.driver.load(self.policy)

    def begin(self):
        """Fill the window, and leave a step under way."""
        self.driver.stop()
        self.driver.registers["seed"] = LOOP.registers["seed"]
        self.driver.start()
        for samples in self.steps[:-5]:
            self.driver.step(samples)
        self.driver.send(self.steps[-5])

    def survive(self):
        for _ in range(1500):
            assert abs(self.driver.modulation) <= LOOP.amplitude_limit

    def assert_finishes_right(self):
        reference = FeedbackReference(self.config, LOOP, self.policy)
        for samples in self.steps[:-4]:
            reference.step(power_values(samples, LOOP).item())
        self.device.step(500)
        assert follow(self.driver, reference, self.steps[-4:]) != 0
        found = self.driver.transitions()
        assert [dataclasses.replace(each, number=0) for each in found] == [
            dataclasses.replace(each, number=0) for each in reference.transitions
        ]

    def stall(self, cycles):
        for held in True, False:
            for stream in "s_axis_samples", "m_axis_transition":
                self.device.hold(stream, held)
            self.device.step(cycles * held)


def flags(rig):
    return set(rig.driver.registers.take_errors()) - {"saturated"}


def assert_next_job_is_right(rig):
    rig.connect()
    rig.begin()
    rig.assert_finishes_right()
    assert flags(rig) == set()


class StreamFaults:
    @pytest.fixture
    def rig(self):
        made = self.make_rig()
        with made.device:
            yield made

    def test_reset_at_a_random_cycle(self, rig):
        for cycle in rig.rng.integers(200, size=10).tolist():
            rig.begin()
            rig.device.step(cycle)
            rig.device.reset()
            rig.device.step(300)
            assert not any(
                rig.driver.registers[name] for name in ("status", "errors", "policy_status", "inferences")
            )
            assert_next_job_is_right(rig)

    def test_a_refused_access_disturbs_nothing(self, rig):
        rig.begin()
        registers = rig.driver.registers
        for offset in 0x1C, 0xFFC, registers.table["inferences"].offset:
            with pytest.raises(OSError, match="refused"):
                rig.device.write_register(offset, 0xFFFFFFFF)
        with pytest.raises(OSError, match="refused"):
            rig.device.read_register(0xFFC)
        rig.assert_finishes_right()
        assert flags(rig) == set()

    def test_no_word_lands_outside_the_shadow_bank(self, rig):
        registers = rig.driver.registers
        rig.driver.stage(rig.policy)
        for region, (rows, words) in rig.config.memory_shapes.items():
            for bit in range((rows - 1).bit_length() + (words - 1).bit_length(), 32):
                if (address := region << OFFSET_BITS ^ 1 << bit) % (
                    1 << OFFSET_BITS
                ) or address >> OFFSET_BITS >= len(Region):
                    registers["policy_address"], registers["policy_data"] = address, 0x5A5A5A5A
                    rig.device.step(2)
                    assert flags(rig) == {"write_refused"}
        rig.driver.commit()
        rig.begin()
        rig.assert_finishes_right()

    def test_streams_that_stall_for_long(self, rig):
        rig.begin()
        rig.stall(70_000)
        rig.assert_finishes_right()
        assert flags(rig) == set()

    def test_a_damaged_policy(self, rig):
        flagged = set()
        for trial in range(8):
            for address, words in policy_image(rig.policy, rig.config).items():
                rubbish = rig.rng.integers(1 << 32, size=len(words)) * (trial % 2)
                rig.driver.registers["policy_address"] = address
                for word in np.where(
                    rig.rng.random(len(words)) < (0.1, 0.1, 1, 1)[trial % 4], rubbish, words
                ).tolist():
                    rig.driver.registers["policy_data"] = word
            rig.driver.registers["policy_commit"] = 1
            rig.begin()
            rig.survive()
            flagged |= flags(rig)
            assert_next_job_is_right(rig)
        assert "no_policy" in flagged

    def test_a_start_while_busy(self, rig):
        rig.begin()
        rig.driver.registers.start()
        rig.assert_finishes_right()
        assert flags(rig) == {"start_while_busy"}


class TestActor(StreamFaults):
    make_rig = ActorRig


class TestFeedback(StreamFaults):
    make_rig = FeedbackRig
