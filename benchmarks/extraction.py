"""Ten extraction tasks: a type, and made-up texts that hold its values."""

import datetime
import random
from typing import Annotated, Literal

from pydantic import BaseModel, Field

PEOPLE = [
    f"{first} {last}"
    for first in ("Maria", "Kenji", "Olu", "Priya", "Thomas", "Ingrid", "Samuel", "Leila")
    for last in ("Okafor", "Lindqvist", "Tanaka", "Moreau", "Novak", "Reyes")
]
WORDS = {
    "person": PEOPLE,
    "city": ["Lisbon", "Osaka", "Denver", "Nairobi", "Kraków", "Perth", "Buenos Aires", "Leeds"],
    "far": ["Oslo", "Toronto", "Singapore", "Cape Town", "Milan", "Seoul"],
    "company": ["Northwind Tools", "Bluefin Labs", "Harbor & Pine", "Quanta Foods", "Velo Systems"],
    "job": ["data engineer", "nurse", "sales manager", "carpenter", "product designer"],
    "thing": ["desk lamp", "espresso machine", "hiking boots", "wireless keyboard", "rain jacket"],
    "street": ["Maple Avenue", "Station Road", "King Street", "Orchard Lane", "Canal Way"],
    "topic": ["budget review", "launch planning", "safety training", "design workshop"],
    "fault": ["crashes on start", "stops charging", "arrived with a cracked case", "is very loud"],
    "drug": ["amoxicillin", "ibuprofen", "metformin", "lisinopril"],
    "opinion": ["Works perfectly.", "Not worth the money.", "It is fine, nothing special."],
}


class Contact(BaseModel):
    full_name: str
    job_title: str
    company: str
    email_address: str


class Invoice(BaseModel):
    invoice_number: str
    vendor_name: str
    due_date: datetime.date
    total_amount: float
    currency: Literal["USD", "EUR", "GBP"]


class Meeting(BaseModel):
    title: str
    date: datetime.date
    location: str
    organizer: str
    is_online: bool


class Review(BaseModel):
    product_name: str
    rating: Annotated[int, Field(ge=1, le=5)]
    sentiment: Literal["positive", "neutral", "negative"]
    would_recommend: bool


class Ticket(BaseModel):
    customer_name: str
    product: str
    category: Literal["billing", "hardware", "software", "shipping"]
    priority: Literal["low", "medium", "high"]
    wants_refund: bool


class Address(BaseModel):
    street: str
    city: str
    postal_code: str


class Shipment(BaseModel):
    recipient: str
    address: Address
    weight_kg: float


class Flight(BaseModel):
    passenger_name: str
    flight_number: str
    departure_city: str
    arrival_city: str
    cabin_class: Literal["economy", "business", "first"]


class Vacancy(BaseModel):
    job_title: str
    company_name: str
    city: str
    annual_salary: int
    is_remote: bool


class Prescription(BaseModel):
    patient_name: str
    patient_age: int
    medication: str
    dose_mg: int
    times_per_day: int


class Item(BaseModel):
    product: str
    quantity: int


class Order(BaseModel):
    order_id: int
    customer_name: str
    items: Annotated[list[Item], Field(max_length=3)]


TEXTS: dict[type[BaseModel], str] = {
    Contact: "{person} is a {job} at {company}. Write to {mailbox}@example.com.",
    Invoice: "Invoice INV-{code} from {company}: {price} EUR, payable by {date}.",
    Meeting: "{person} invites you to the {topic} on {date}, at our {city} office.",
    Review: "I bought the {thing} last month. {opinion} {small} stars out of 5.",
    Ticket: "Hello, this is {person}. My {thing} {fault}. Please help soon.",
    Shipment: "Send the {small}.5 kg parcel to {person}, {age} {street}, {city} {code}.",
    Flight: "{person} flies from {city} to {far} on flight LH{code}, in economy.",
    Vacancy: "{company} is hiring a {job} in {city}. The pay is {age}000 a year, on site.",
    Prescription: "{person}, aged {age}, takes {small}00 mg of {drug} twice a day.",
    Order: "Order {code} for {person}: {small} x {thing}.",
}


def prompts_for(kind: type[BaseModel], count: int, seed: int = 0) -> list[str]:
    rng, prompts = random.Random(f"{kind.__name__}{seed}"), []
    for _ in range(count):
        values = {name: rng.choice(words) for name, words in WORDS.items()}
        text = TEXTS[kind].format(
            **values,
            mailbox=values["person"].lower().replace(" ", "."),
            code=rng.randrange(1000, 10_000),
            price=f"{rng.uniform(20, 900):.2f}",
            date=datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(700)),
            small=rng.randint(1, 5),
            age=rng.randint(21, 89),
        )
        prompts.append(f"Extract the {kind.__name__.lower()} as JSON.\n\n{text}")
    return prompts
