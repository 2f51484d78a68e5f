import unittest

from prices import total


class TotalTest(unittest.TestCase):
    def test_without_a_discount(self):
        self.assertEqual(total([250, 750]), 1000)

    def test_the_discount_is_a_percentage(self):
        self.assertEqual(total([250, 750], discount_percent=10), 900)
