/** Files that are not attached unasked. The server has the whole list, and withholds them too. */

const SECRET_NAMES = [
  /^\.env(\..+|rc)?$|\.env$/i,
  /^(id_(rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key)$/i,
  /\.(key|p12|pfx|jks|keystore|ppk|kdbx|tfstate)$/i,
  /(key|priv).*\.pem$/i,
  /^([._]netrc|\.pgpass|\.pypirc|\.git-credentials|\.htpasswd)$/i,
  /^\.?(credentials|secrets?)\.(json|toml|ya?ml)$/i,
];
const PUBLIC_NAME = /\.(example|sample|template|dist|defaults|pub)$/i;
const SECRET_FOLDER = /\/\.(ssh|aws|azure|gnupg|kube|password-store)\//i;

/** `path` is that of a URI, with forward slashes. */
export function isSecretFile(path: string): boolean {
  if (SECRET_FOLDER.test(path)) return true;
  const name = path.slice(path.lastIndexOf("/") + 1);
  return !PUBLIC_NAME.test(name) && SECRET_NAMES.some((pattern) => pattern.test(name));
}
