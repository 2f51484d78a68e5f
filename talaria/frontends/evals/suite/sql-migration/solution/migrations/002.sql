UPDATE users SET email = lower(trim(email));
UPDATE posts SET author = (
    SELECT min(id) FROM users WHERE email = (SELECT email FROM users WHERE id = posts.author)
);
DELETE FROM users WHERE id NOT IN (SELECT min(id) FROM users GROUP BY email);
CREATE UNIQUE INDEX users_email ON users (email COLLATE NOCASE);
