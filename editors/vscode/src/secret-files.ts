/** Recognises files of secrets, which are not attached by default. The server withholds a longer list. */

const SECRET_NAMES = [
  // Environment files: .env, .env.local, .envrc and prod.env.
  /^\.env(\..+|rc)?$|\.env$/i,
  // Private SSH keys.
  /^(id_(rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key)$/i,
  // Key stores, password databases and Terraform's state.
  /\.(key|p12|pfx|jks|keystore|ppk|kdbx|tfstate)$/i,
  // PEM files that are named as keys, unlike certificates.
  /(key|priv).*\.pem$/i,
  // The files in which programs keep their logins.
  /^([._]netrc|\.pgpass|\.pypirc|\.git-credentials|\.htpasswd)$/i,
  /^\.?(credentials|secrets?)\.(json|toml|ya?ml)$/i,
];
// These endings mark a template or a public key, whatever the rest of the name is.
const PUBLIC_NAME = /\.(example|sample|template|dist|defaults|pub)$/i;
const SECRET_FOLDER = /\/\.(ssh|aws|azure|gnupg|kube|password-store)\//i;

/** The path must have forward slashes, as that of a URI does. */
export function isSecretFile(path: string): boolean {
  if (SECRET_FOLDER.test(path)) return true;
  const name = path.slice(path.lastIndexOf("/") + 1);
  return !PUBLIC_NAME.test(name) && SECRET_NAMES.some((pattern) => pattern.test(name));
}
