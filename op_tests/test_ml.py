from autoscan import OperatorTest


class TestTreeEnsemble(OperatorTest):
    operator = "ai.onnx.ml.TreeEnsemble"


class TestTreeEnsembleRegressor(OperatorTest):
    operator = "ai.onnx.ml.TreeEnsembleRegressor"


class TestTreeEnsembleClassifier(OperatorTest):
    operator = "ai.onnx.ml.TreeEnsembleClassifier"


class TestLinearRegressor(OperatorTest):
    operator = "ai.onnx.ml.LinearRegressor"


class TestLinearClassifier(OperatorTest):
    operator = "ai.onnx.ml.LinearClassifier"


class TestSVMRegressor(OperatorTest):
    operator = "ai.onnx.ml.SVMRegressor"


class TestScaler(OperatorTest):
    operator = "ai.onnx.ml.Scaler"


class TestNormalizer(OperatorTest):
    operator = "ai.onnx.ml.Normalizer"


class TestBinarizer(OperatorTest):
    operator = "ai.onnx.ml.Binarizer"


class TestImputer(OperatorTest):
    operator = "ai.onnx.ml.Imputer"
