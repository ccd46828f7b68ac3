from autoscan import OperatorTest


class TestRNN(OperatorTest):
    operator = "RNN"


class TestGRU(OperatorTest):
    operator = "GRU"


class TestLSTM(OperatorTest):
    operator = "LSTM"
