SELECT name,
    (SELECT COALESCE(SUM(cents), 0) FROM orders WHERE customer = c.id AND status IS NOT 'cancelled')
    - (SELECT COALESCE(SUM(cents), 0) FROM payments WHERE customer = c.id) AS owed
FROM customers c
ORDER BY owed DESC, name;
