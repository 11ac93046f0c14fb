"""The [targets] of a TOML config: for each, the last layer, the cost and the evaluators that suit its kind."""

from rgm import layers
from rgm.layers.base.layer import Layer
from rgm.layers.config.toml_file import Table
from rgm.layers.config.toml_layers import Scope
from rgm.layers.config.toml_scores import add_scores
from rgm.layers.items import ItemSoftmax

# The other keys of a target describe its field.
TARGET_KEYS = (
    "input",
    "prediction",
    "crf",
    "recall_at",
    "cost_weight",
    "weight",
    "prior",
    "offset",
    "sampled",
    "recency",
)


class Target:
    """One table of [targets], which becomes a prediction, a cost and evaluators. `prefix` starts the latter's names."""

    def __init__(self, table: Table, scope: Scope, prefix: str) -> None:
        self.table = table
        self.scope = scope
        self.prefix = prefix
        self.name = table.name
        self.field = scope.data.encoding.field(self.name)
        self.label = scope.data.layer(self.name)
        self.weight = scope.data.weight(self.name)
        self.known = scope.data.known(self.name)

    def add(self) -> tuple[Layer, Layer]:
        """Add the layers and evaluators to the network, and return the cost and the prediction."""
        table = self.table
        if "input" in table and "prediction" in table:
            table.refuse("prediction", "give input, from which a last layer predicts, or prediction, but not both")
        for key in ("prior", "offset"):
            if key in table and "prediction" in table:
                table.refuse(key, f"{key} is for the last layer that input brings. With prediction, write it there.")
        if "weight" in table:
            own = self.scope.find(table, "weight", table.get("weight", str))
            self.weight = self.weight * own if self.weight else own
        if "recency" in table:
            self._weigh_by_recency()
        given = self._own_prediction() if "prediction" in table else None
        if "sampled" in table and not isinstance(given, ItemSoftmax):
            table.refuse("sampled", "sampled needs a prediction that is an item_softmax")
        uses_crf = table.get("crf", bool, default=False)
        is_item = isinstance(given, ItemSoftmax) and not uses_crf
        if uses_crf:
            cost, prediction = self._crf()
        elif is_item:
            cost, prediction = self._items()
        elif self.field.kind == "category":
            cost, prediction = self._one_class()
        elif self.field.kind == "categories":
            cost, prediction = self._several_classes()
        else:
            cost, prediction = self._numbers()
        add_scores(table, self.scope.data, prediction, self.prefix, in_training=not is_item)
        if (weight := table.get("cost_weight", float, default=1)) <= 0:
            table.refuse("cost_weight", f"cost_weight must be above 0, not {weight}")
        return (cost if weight == 1 else cost * weight), prediction

    def _scores(self, act: layers.BaseActivation, suffix: str = "prediction") -> Layer:
        """The layer that `prediction` names, or else a new fully connected layer over `input`."""
        table = self.table
        if "prediction" in table:
            return self._own_prediction()
        inputs = [self.scope.find(table, "input", name) for name in table.names("input")]
        bias = self.scope.data.prior(self.name) if table.get("prior", bool, default=False) else None
        if not (offsets := [self.scope.find(table, "offset", name) for name in table.names("offset")]):
            return layers.fc_layer(inputs, self.label.size, act, f"{self.name}_{suffix}", bias_attr=bias)
        scores = layers.fused_linear(inputs, self.label.size, name=f"{self.name}_unshifted", bias_attr=bias)
        return layers.addto_layer([scores, *offsets], act, f"{self.name}_{suffix}")

    def _own_prediction(self) -> Layer:
        table = self.table
        given: Layer = self.scope.find(table, "prediction", table.get("prediction", str))
        if given.size != self.label.size:
            problem = f"the prediction has size {given.size}, but '{self.name}' needs {self.label.size}"
            table.refuse("prediction", f'{problem}. Give that layer size = "{self.name}".')
        return given

    def _weigh_by_recency(self) -> None:
        if self.known is None or self.weight is None:
            self.table.refuse("recency", "recency is for a target at every step, with next_step or optional")
        power = self.table.get("recency", float)
        self.weight = self.weight * layers.recency_weights(self.known, power, f"{self.name}_recency")

    def _items(self) -> tuple[Layer, Layer]:
        probabilities, sampled = self._own_prediction(), self.table.get("sampled", int, default=None)
        frequencies = None if sampled is None else self.scope.data.frequencies(self.name)
        cost = layers.item_cost(probabilities, self.label, self.weight, f"{self.name}_cost", sampled, frequencies)
        return cost, probabilities

    def _one_class(self) -> tuple[Layer, Layer]:
        probabilities = self._scores(layers.SoftmaxActivation())
        cost = layers.classification_cost(probabilities, self.label, self.weight, f"{self.name}_cost", None)
        return cost, probabilities

    def _several_classes(self) -> tuple[Layer, Layer]:
        probabilities = self._scores(layers.SigmoidActivation())
        cost = layers.multi_binary_label_cross_entropy(probabilities, self.label, f"{self.name}_cost")
        return (layers.scaling_layer(cost, self.weight) if self.weight else cost), probabilities

    def _numbers(self) -> tuple[Layer, Layer]:
        numbers = self._scores(layers.LinearActivation())
        return layers.regression_cost(numbers, self.label, self.weight, f"{self.name}_cost"), numbers

    def _crf(self) -> tuple[Layer, Layer]:
        if self.field.kind != "category" or self.weight:
            self.table.refuse("crf", "a CRF needs one class at every step, so no optional, next_step or weights")
        scores, size = self._scores(layers.LinearActivation(), "scores"), self.label.size
        shared = layers.ParamAttr(f"_{self.name}.transitions")
        cost = layers.crf_layer(scores, self.label, size, param_attr=shared, name=f"{self.name}_cost")
        path = layers.crf_decoding_layer(scores, size, param_attr=shared, name=f"{self.name}_prediction")
        return cost, path
