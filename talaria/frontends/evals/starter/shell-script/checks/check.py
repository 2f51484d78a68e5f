import shutil
import subprocess
from pathlib import Path

shutil.rmtree("backup", ignore_errors=True)
for text in ("The folder is missing.\n", "The folder is there.\n"):
    Path("diary.txt").write_text(text)
    subprocess.run(["sh", "backup.sh"], check=True)
    assert Path("backup/diary.txt").read_text() == text
print("all checks passed")
