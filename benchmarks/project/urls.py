import os
from importlib import import_module

from django.contrib import admin
from django.urls import path

feature = import_module(os.environ["BENCH_FEATURE"])
urlpatterns = [path("admin/", admin.site.urls), *getattr(feature, "urlpatterns", [])]
