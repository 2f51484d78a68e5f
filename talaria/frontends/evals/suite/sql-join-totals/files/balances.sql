SELECT c.name, SUM(o.cents) - SUM(p.cents) AS owed
FROM customers c
JOIN orders o ON o.customer = c.id
JOIN payments p ON p.customer = c.id
WHERE o.status != 'cancelled'
GROUP BY c.name
ORDER BY owed DESC;
