"""Coldchain for Airflow. Importing this loads neither TensorFlow nor MLflow, and makes no network call."""

from coldchain.airflow.export import export_model

__all__ = ["export_model"]
