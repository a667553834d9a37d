import atexit
import os
import shutil
import tempfile

# Importing Airflow writes its settings to this folder, which by default is in the user's home.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="airflow-")
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"])
