"""Run by Tryton's own Python: a company, its chart of accounts, and two patients as parties."""

import sys

from proteus import Model, config
from trytond.modules.account.tests.tools import create_chart
from trytond.modules.company.tests.tools import create_company, get_company

config.set_trytond("billing", config_file=sys.argv[1])
create_company()
create_chart(get_company())
for patient_id in ("pat-7001", "pat-7002", "pat-7999"):
    Model.get("party.party")(name=f"Patient {patient_id}", code=patient_id).save()
admin = Model.get("res.user").find([("login", "=", "admin")])[0]
admin.company = get_company()
admin.save()
