from autoscan import OperatorTest


class TestRandomNormal(OperatorTest):
    operator = "RandomNormal"


class TestRandomUniform(OperatorTest):
    operator = "RandomUniform"


class TestRandomNormalLike(OperatorTest):
    operator = "RandomNormalLike"


class TestRandomUniformLike(OperatorTest):
    operator = "RandomUniformLike"


class TestBernoulli(OperatorTest):
    operator = "Bernoulli"


class TestMultinomial(OperatorTest):
    operator = "Multinomial"


class TestDropout(OperatorTest):
    operator = "Dropout"
