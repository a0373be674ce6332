"""The hyperparameters that a user may set.

A class's annotations give each field's valid range and the methods that read it, and its docstring gives
the help text. The command-line flags and the settings reference are generated from both.
"""

import functools
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Gt, Le

from surefoot.common.arguments import format_argument, format_flag
from surefoot.common.errors import SurefootError

if TYPE_CHECKING:
    import pydantic

RewardFeatures = Literal["state", "difference"]
FB_METHODS = ("fb", "belief-fb", "rotation-fb", "contextual-fb")
SELF_SUPERVISED_BELIEF_METHODS = ("belief-fb", "rotation-fb", "belief-goal-fb")

PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
UnitInterval = Annotated[float, Ge(0), Le(1)]
LayerSizes = tuple[PositiveInt, ...]


@dataclass(frozen=True)
class UsedBy:
    """Annotation metadata: only these `methods` read the field. Without it, every method does."""

    methods: tuple[str, ...]


_HILP = UsedBy(("belief-hilp", "hilp"))
_TASK_PRIOR = UsedBy((*_HILP.methods, "lap"))
_FEATURE_REWARDS = UsedBy((*_HILP.methods, "goal-hilp", "lap"))
_ONLINE = UsedBy((*_HILP.methods, "goal-hilp"))
_SELF_SUPERVISED_BELIEF = UsedBy(SELF_SUPERVISED_BELIEF_METHODS)
_BELIEF = UsedBy(("belief-hilp", "goal-hilp", *_SELF_SUPERVISED_BELIEF.methods, "contextual-fb"))
_BELIEF_AND_PPO = UsedBy(("ppo", *_BELIEF.methods))
_FB = UsedBy(FB_METHODS)
_FOUND_ADAPT = UsedBy(("search", "found"))  # the search starts from Found-adapt's latent
OFF_POLICY_METHODS = (*_FEATURE_REWARDS.methods, *FB_METHODS, "goal-fb", "belief-goal-fb")
_OFF_POLICY = UsedBy(OFF_POLICY_METHODS)
_GOAL_HILP = UsedBy(("goal-hilp",))
_HARDWARE = UsedBy(("ppo",))
_PPO = UsedBy(("PPO",))
_DAGGER = UsedBy(("DAgger",))


@functools.cache
def _get_type_adapter(annotation: Any) -> "pydantic.TypeAdapter[Any]":
    import pydantic

    # A nested settings class has validated its own fields, and pydantic rejects a config for a dataclass.
    config = None if isinstance(annotation, type) else pydantic.ConfigDict(allow_inf_nan=False)
    return pydantic.TypeAdapter(annotation, config=config)


@dataclass(frozen=True)
class Settings:
    """Base class that validates each field against its annotation, and converts it to that type."""

    flag_prefix: ClassVar[str] = ""  # the class's field in `PretrainSettings`, with a trailing dot
    _given_names: ClassVar[frozenset[str]] = frozenset()  # an instance's: its constructor's arguments

    def __new__(cls, *values: Any, **values_by_name: Any) -> Self:
        settings = super().__new__(cls)
        positional_names = [field.name for field in fields(cls)[: len(values)]]
        object.__setattr__(settings, "_given_names", frozenset([*positional_names, *values_by_name]))
        return settings

    def __post_init__(self) -> None:
        for field in fields(self):
            # Skipping the defaults keeps pydantic's import out of `--help`.
            if getattr(self, field.name) is not field.default:
                self._validate_field(field.name, field.type)

    def get_given_values(self) -> dict[str, Any]:
        """Return the fields that were passed or that differ from their defaults, as nested dictionaries."""
        return {
            field.name: value.get_given_values() if isinstance(value, Settings) else value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default or field.name in self._given_names
        }

    def with_defaults(self, defaults: Self) -> Self:
        """Return `defaults`, changed by the values that were given here."""
        changes = {name: getattr(self, name) for name in self.get_given_values()}
        for name, value in changes.items():
            if isinstance(value, Settings):
                changes[name] = value.with_defaults(getattr(defaults, name))
        return replace(defaults, **changes)

    def select_fields(self, table: dict[str, Any]) -> Self:
        """Return these settings as if only the keys of the nested `table` had been given."""
        values = {name: getattr(self, name) for name in table}
        nested = {
            name: values[name].select_fields(keys) for name, keys in table.items() if isinstance(keys, dict)
        }
        return type(self)(**values | nested)

    def _validate_field(self, name: str, annotation: Any) -> None:
        import pydantic

        from surefoot.common.validation import format_validation_error

        try:
            object.__setattr__(self, name, _get_type_adapter(annotation).validate_python(getattr(self, name)))
        except pydantic.ValidationError as error:
            raise SurefootError(
                format_validation_error(error.errors()[0], self._format_field(name))
            ) from error

    def _format_field(self, name: str) -> str:
        return format_argument(f"{type(self).__name__}.{name}", flag=format_flag(self.flag_prefix + name))


@dataclass(frozen=True)
class HilpSettings(Settings):
    """The state encoder phi, whose outputs are the features.

    Args:
        dimensions: Dimension of the features, and so of a latent. goal-hilp reads `goal.dimensions`.
        hidden: Hidden layer sizes of the encoder.
        horizon: Effective horizon of the temporal distance, in steps: 1 / (1 - discount).
        expectile: Expectile of the distance loss. 0.5 fits the data's mean distances, and values near 1 the
            shortest paths.
        readout: Weight of the auxiliary loss that keeps the task prior's rewards linear in the features.
            The HILP paper has no such loss.
        reward_features: Features in which the reward is linear: phi(s') for state, or phi(s') - phi(s) for
            difference.
        updates: Gradient updates of the encoder per fit.
        fits: Maximum number of encoder fits: one at the start, one after 16 iterations, and then one each
            time the iteration count doubles.
    """

    flag_prefix = "features."

    dimensions: Annotated[PositiveInt, _OFF_POLICY] = 48
    hidden: Annotated[LayerSizes, _OFF_POLICY] = (256, 256)
    horizon: Annotated[PositiveFloat, _HILP] = 25.0
    expectile: Annotated[UnitInterval, _HILP] = 0.5
    readout: Annotated[NonNegativeFloat, _HILP] = 100.0
    reward_features: Annotated[RewardFeatures, _TASK_PRIOR] = "state"
    updates: Annotated[PositiveInt, UsedBy(("ppo", *_FEATURE_REWARDS.methods))] = 1200
    fits: Annotated[PositiveInt, _FEATURE_REWARDS] = 16


@dataclass(frozen=True)
class AgentSettings(Settings):
    """The off-policy actor-critic agent.

    Args:
        actor: Hidden layer sizes of the actor.
        critic: Hidden layer sizes of each critic.
        batch: Batch size, in transitions.
        horizon: Effective horizon of the critics, in steps: 1 / (1 - discount).
        steps: Length n of the n-step returns.
        rate: Initial learning rate of Adam.
        slowing: Learning rate decay: the number of updates after which the rate has halved.
        noise: Standard deviation of the exploration noise, as a fraction of each actuator's half range.
        cloning: Weight of the behavior cloning loss. It applies only to offline training.
    """

    flag_prefix = "agent."

    actor: Annotated[LayerSizes, _OFF_POLICY] = (256, 256, 256)
    critic: Annotated[LayerSizes, _OFF_POLICY] = (256, 256, 256)
    batch: Annotated[PositiveInt, _OFF_POLICY] = 256
    horizon: Annotated[PositiveFloat, _OFF_POLICY] = 33.0
    steps: Annotated[PositiveInt, _FEATURE_REWARDS] = 3
    rate: Annotated[PositiveFloat, _OFF_POLICY] = 1e-3
    slowing: Annotated[PositiveInt, _OFF_POLICY] = 40_000
    noise: Annotated[NonNegativeFloat, _ONLINE] = 0.3
    cloning: Annotated[NonNegativeFloat, _OFF_POLICY] = 2.0


@dataclass(frozen=True)
class BeliefSettings(Settings):
    """The belief encoder, which infers a dynamics context from recent transitions.

    Args:
        encoder: Architecture of a self-supervised belief: transformer for self-attention among the
            transitions before they are pooled, or pooling alone, which is faster.
        loss: Prediction target of the self-supervised loss: others for other transitions of the same
            dynamics, or next for the history's own, as in the Belief-FB paper.
        window: History length, in transitions.
        updates: Gradient updates of the belief encoder.
        patchwork: In a maze, the fraction of histories that are spliced from several layouts.
        unwitnessed: In a maze, the source of training transitions at cells that a history has not visited:
            any layout, the history's own, or mixed: any layout for a spliced history, and else its own.
        summary: Dimension of an embedding of the whole history that is added to the context. It is trained to
            predict what the history has not visited. 0 disables it.
    """

    flag_prefix = "belief."

    encoder: Annotated[Literal["transformer", "pooling"], _SELF_SUPERVISED_BELIEF] = "transformer"
    loss: Annotated[Literal["others", "next"], _SELF_SUPERVISED_BELIEF] = "others"
    window: Annotated[PositiveInt, _BELIEF_AND_PPO] = 100
    updates: Annotated[PositiveInt, _BELIEF_AND_PPO] = 3000
    patchwork: Annotated[UnitInterval, _BELIEF] = 1.0
    unwitnessed: Annotated[Literal["any", "own", "mixed"], _SELF_SUPERVISED_BELIEF] = "any"
    summary: Annotated[NonNegativeInt, _SELF_SUPERVISED_BELIEF] = 0


@dataclass(frozen=True)
class FbSettings(Settings):
    """Forward-backward (FB) representations.

    Args:
        inputs: Signals that B reads: all of the critics' inputs, or only those with ranges in the world,
            so that a goal leaves the others free.
        goals: Fraction of training latents that are the backward embedding B(s) of a state. The rest are
            sampled uniformly or, in rotation-fb, around the belief.
        hindsight: Fraction of those states that come later in the transition's own episode: within about
            `agent.horizon` steps or, in a maze, before the path loops. Behavior cloning then imitates
            the way to each.
        kappa: Concentration of the distribution of sampled latents around the belief.
        orthonormality: Weight of the orthonormality loss on B.
        focus: Weight of the auxiliary Q-value loss: the critics' error along the latent. The FB paper has
            no such loss.
        latents: With discrete actions, the number of goal latents whose values each transition also trains.
            0 is the FB paper's agent.
    """

    flag_prefix = "fb."

    inputs: Annotated[Literal["all", "ranges"], _FB] = "all"
    goals: Annotated[UnitInterval, _FB] = 0.8
    hindsight: Annotated[UnitInterval, _FB] = 0.0
    kappa: Annotated[PositiveFloat, UsedBy(("rotation-fb",))] = 50.0
    orthonormality: Annotated[PositiveFloat, _FB] = 1.0
    focus: Annotated[NonNegativeFloat, _FB] = 16.0
    latents: Annotated[NonNegativeInt, _FB] = 0


@dataclass(frozen=True)
class GoalSettings(Settings):
    """Goal-conditioned HILP.

    Args:
        dimensions: Dimension of the features, and so of a latent.
        hindsight: Fraction of training latents that point to a later state of the episode. The rest point
            to random states.
        lookahead: Mean number of steps to that later state.
    """

    flag_prefix = "goal."

    dimensions: Annotated[PositiveInt, _GOAL_HILP] = 4
    hindsight: Annotated[UnitInterval, _GOAL_HILP] = 0.3
    lookahead: Annotated[PositiveInt, _GOAL_HILP] = 20


@dataclass(frozen=True)
class PpoSettings(Settings):
    """On-policy pretraining for hardware.

    Args:
        hidden: Hidden layer sizes of the actor and of the critic.
        envs: Number of parallel environments.
        rollouts: Rollouts of 24 steps per iteration. Each iteration starts new episodes, in new dynamics.
        rate: Initial learning rate of Adam. It decays linearly over the training budget.
        noise: Initial standard deviation of the exploration noise, before the tanh. An arm's is doubled.
    """

    flag_prefix = "ppo."

    hidden: Annotated[LayerSizes, _HARDWARE] = (128, 128)
    envs: Annotated[PositiveInt, _HARDWARE] = 256
    rollouts: Annotated[PositiveInt, _HARDWARE] = 12
    rate: Annotated[PositiveFloat, _HARDWARE] = 2e-3
    noise: Annotated[PositiveFloat, _HARDWARE] = 0.25


@dataclass(frozen=True)
class PretrainSettings(Settings):
    """Hyperparameters of `pretrain`. An iteration collects episodes and then runs gradient updates.

    Args:
        features: Settings of the state encoder.
        agent: Settings of the actor and the critics.
        belief: Settings of the belief encoder.
        fb: Settings of the forward-backward methods.
        goal: Settings of goal-conditioned HILP.
        ppo: Settings of the on-policy method.
        randomise: Domain randomization ranges that replace the defaults: mass=0.5x..2x, or gravity=7..40@0.8
            for 80% of episodes.
        prior_share: Fraction of training latents that come from the task prior. The rest are sampled as in
            the HILP paper.
        jitter: Mean standard deviation of the noise added to the task prior's latents.
        relabel: Fraction of a batch that is relabeled with another latent than the one that collected it.
        imagined: Data augmentation: the fraction of the reward regression's transitions that are reversed
            or sped up.
        revisit: Fraction of exploration episodes that start from a state in the replay buffer. It needs an
            MJCF world.
        hold: Action repeat during exploration, in control steps. Episode lengths and horizons then count
            repeated actions.
        mirror_after: Symmetry augmentation: the number of updates after which a symmetric robot also trains
            on mirrored episodes. 0 disables it.
        skills: Number of training latents, which are sampled once.
        episodes: Episodes collected per iteration.
        episode_steps: Length of a training episode, in steps.
        updates: Gradient updates per iteration.
        capacity: Replay buffer size, in steps.
        sample: Number of transitions saved with the model for task inference (prompting).
        signature_updates: Gradient updates of Found-adapt's dynamics encoder, after the main training.
    """

    features: HilpSettings = HilpSettings()
    agent: AgentSettings = AgentSettings()
    belief: BeliefSettings = BeliefSettings()
    fb: FbSettings = FbSettings()
    goal: GoalSettings = GoalSettings()
    ppo: PpoSettings = PpoSettings()
    randomise: tuple[str, ...] = ()
    prior_share: Annotated[UnitInterval, _TASK_PRIOR] = 0.9
    jitter: Annotated[NonNegativeFloat, _TASK_PRIOR] = 0.15
    relabel: Annotated[UnitInterval, _FEATURE_REWARDS] = 0.8
    imagined: Annotated[UnitInterval, _TASK_PRIOR] = 0.6
    revisit: Annotated[UnitInterval, _ONLINE] = 0.0
    hold: Annotated[PositiveInt, _ONLINE] = 1
    mirror_after: Annotated[NonNegativeInt, _ONLINE] = 0
    skills: Annotated[PositiveInt, _FEATURE_REWARDS] = 8192
    episodes: Annotated[PositiveInt, _ONLINE] = 32
    episode_steps: Annotated[PositiveInt, _OFF_POLICY] = 200
    updates: Annotated[PositiveInt, _OFF_POLICY] = 128
    capacity: Annotated[PositiveInt, _OFF_POLICY] = 1_000_000
    sample: PositiveInt = 8192
    signature_updates: Annotated[PositiveInt, _OFF_POLICY] = 400

    def __post_init__(self) -> None:
        super().__post_init__()
        min_capacity = self.episodes * (self.episode_steps + 1)
        if self.capacity < min_capacity:
            raise SurefootError(
                f"{self._format_field('capacity')} = {self.capacity}: it must be at least {min_capacity}, "
                f"to hold one iteration's {self.episodes} episodes of {self.episode_steps} steps"
            )

    @property
    def has_off_policy_changes(self) -> bool:
        """Whether a setting that the method ppo does not read differs from its default."""
        return self != PretrainSettings(
            features=HilpSettings(updates=self.features.updates),
            belief=BeliefSettings(window=self.belief.window, updates=self.belief.updates),
            ppo=self.ppo,
            randomise=self.randomise,
            sample=self.sample,
        )


@dataclass(frozen=True)
class AdaptSettings(Settings):
    """Hyperparameters of `adapt`.

    Args:
        effort: Multiplier on the number of cross-entropy method iterations in the latent search.
        weight: Found-adapt's lambda: the weight of a logged transition relative to a simulated one.
        anchor: Weight of Found-adapt's L2 penalty on the distance from the joint regression's latent. By
            default it is 0 for search; found uses 100, and also stays within 0.1 rad of the prompt's latent.
        stages: Found-adapt in full (all), or one of its paper's ablations.
        grounding: Fraction of the action correction that is applied. The default is 0.3 for gat and 1 for
            ugat.
        accepted: Uncertainty threshold, as the fraction of the log's steps at which the action is corrected.
        pace: Learning rate of the test-time gradient step.
    """

    effort: Annotated[PositiveFloat, UsedBy(("search",))] = 1.0
    weight: Annotated[PositiveFloat, _FOUND_ADAPT] = 5.0
    anchor: Annotated[NonNegativeFloat | None, _FOUND_ADAPT] = None
    stages: Annotated[Literal["all", "init", "dyna", "init+dyna"], _FOUND_ADAPT] = "all"
    grounding: Annotated[NonNegativeFloat | None, UsedBy(("gat", "ugat"))] = None
    accepted: Annotated[UnitInterval, UsedBy(("ugat",))] = 0.5
    pace: Annotated[NonNegativeFloat, UsedBy(("pad",))] = 1e-2


@dataclass(frozen=True)
class TrainSettings(Settings):
    """Hyperparameters of `train`. None selects the default for the world and the method.

    A MuJoCo robot's PPO reads only `rate`, and its TD3 only `rate`, `horizon` and `episodes`.

    Args:
        hold: Action repeat during training, in steps. It is also the stride of the frame stack.
        frames: Number of stacked frames, when training from pixels.
        pooling: Pooling of the CNN's feature map: flat keeps all of it, and attention locates a small object.
        latent: Dimension of the encoder's output for one frame.
        relative: Relative representations (R3L): the controller reads similarities to this many anchors.
            0 disables them.
        episodes: Episodes collected per iteration.
        rate: Initial learning rate. It decays linearly over the training budget. TD3's decays by updates.
        horizon: Effective horizon, in repeated actions: 1 / (1 - discount).
        entropy: Weight of the entropy bonus.
        reuse: Epochs: the number of times that each collected step is trained on.
        readout: Weight of the auxiliary loss that keeps the teacher's observation linear in the latents.
        slips: Maximum probability of a random action by the student. It applies to half of the episodes.
        capacity: Replay buffer size, in frames of 28 kB each.
    """

    hold: PositiveInt | None = None
    frames: PositiveInt | None = None
    pooling: Literal["flat", "attention"] | None = None
    latent: PositiveInt = 128
    relative: NonNegativeInt = 0
    episodes: PositiveInt = 16
    rate: PositiveFloat | None = None
    horizon: Annotated[PositiveFloat | None, UsedBy(("PPO", "TD3"))] = None
    entropy: Annotated[NonNegativeFloat, _PPO] = 0.01
    reuse: PositiveFloat = 8.0
    readout: Annotated[NonNegativeFloat | None, _DAGGER] = None
    slips: Annotated[UnitInterval | None, _DAGGER] = None
    capacity: Annotated[PositiveInt, _DAGGER] = 60_000
