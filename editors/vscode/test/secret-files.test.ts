import assert from "node:assert/strict";
import { test } from "node:test";
import { isSecretFile } from "../src/secret-files";

test("a file of secrets is recognised by its name or its folder", () => {
  const secret = ["/a/.env", "/a/.env.local", "/a/prod.env", "/a/id_rsa", "/a/tls.key", "/a/.aws/config"];
  const ordinary = ["/a/.env.example", "/a/env.py", "/a/id_rsa.pub", "/a/cert.pem", "/a/.env/main.py"];
  assert.deepEqual([...secret, ...ordinary].filter(isSecretFile), secret);
});
