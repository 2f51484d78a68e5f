/** Whether `path` lies inside `folder`, with either kind of slash between them. */
export function isInFolder(path: string, folder: string): boolean {
  const separator = path.charAt(folder.length);
  return path.startsWith(folder) && (separator === "/" || separator === "\\");
}
