import unittest

from shipping import shipping


class Shipping(unittest.TestCase):
    def test_weight(self):
        self.assertEqual(
            [shipping(grams, 1) for grams in (1, 500, 501, 1001)], [400, 400, 550, 700]
        )

    def test_free(self):
        self.assertEqual(
            [shipping(1, cents) for cents in (4999, 5000, 5001)], [400, 0, 0]
        )

    def test_express(self):
        self.assertEqual([shipping(1, cents, True) for cents in (1, 5000)], [1300, 900])

    def test_no_weight(self):
        for grams in (0, -1):
            self.assertRaises(ValueError, shipping, grams, 1)
