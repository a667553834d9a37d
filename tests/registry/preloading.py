"""Imported once by the fork server of faults.py, or else each child would spend seconds on this."""

import gc

import mlflow.store.model_registry.sqlalchemy_store
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import model_signing.signing  # noqa: F401
import pytest  # noqa: F401
import sqlalchemy.dialects.sqlite
import sqlalchemy.orm

import coldchain
import coldchain_registry.mlflow.tracking
import coldchain_registry.mlflow.training  # noqa: F401
import tests.registry.faults  # noqa: F401

_ = coldchain.export, coldchain.promote, coldchain.rollback
sqlalchemy.orm.configure_mappers()
gc.freeze()  # a collection in a child would touch, and so copy, every page
